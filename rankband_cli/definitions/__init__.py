"""Leaderboards' rules as a TOML file, and the changes that make a service match one."""
