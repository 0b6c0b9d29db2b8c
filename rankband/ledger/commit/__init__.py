"""The transaction that records events. Start at committer.py."""
