"""The `rankband` command, which wires the other packages together."""
