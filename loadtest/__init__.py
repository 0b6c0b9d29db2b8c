"""`rankband loadtest`, in `suite`, and what it shares with the benchmarks."""
