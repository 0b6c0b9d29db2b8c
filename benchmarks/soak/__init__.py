"""Looks for what keeps growing under a steady load. Start at command.py."""
