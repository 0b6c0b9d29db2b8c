"""Sends ready-made calls, cheaply enough to share a machine with the server."""
