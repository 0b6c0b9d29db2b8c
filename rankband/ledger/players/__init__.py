"""Work on one player's data: profile, history, voids, bans and erasure."""
