"""Plans the bands of a board, and loads them from the ledger onto the nodes."""
