"""Servers as child processes of this one."""
