"""`rankband import`: from the rows of a file to events on a leaderboard."""
