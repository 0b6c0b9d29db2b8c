"""Tools that each time one thing on a service of their own. Each has a `make` target."""
