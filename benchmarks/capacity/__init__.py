"""Measures what each call costs a cluster, and works out the machines for a far larger one."""
