"""Leaderboards as pure values and functions. Nothing here does I/O."""
