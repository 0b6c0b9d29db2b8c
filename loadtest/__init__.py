"""Generated games, and the benchmark."""
