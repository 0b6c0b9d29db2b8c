"""Plans the bands of a board and where they lie, and loads them onto the nodes."""
