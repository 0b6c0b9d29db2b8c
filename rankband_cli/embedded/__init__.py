"""`rankband serve`: the whole service in one process, with its nodes as children."""
