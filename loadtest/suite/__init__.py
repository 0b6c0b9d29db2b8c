"""`rankband loadtest`. Start at run.py."""
