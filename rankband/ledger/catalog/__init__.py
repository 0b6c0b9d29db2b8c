"""Leaderboards, boards and keys, and the feed by which processes hear of changes to them."""
