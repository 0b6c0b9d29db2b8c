"""Ranks, pages and the other reads, from the index or from an archive."""
