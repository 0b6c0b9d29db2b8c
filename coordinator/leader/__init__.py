"""What only the leader does. Start at cycle.py."""
