"""The roles of a cluster, their configuration, and moving into one."""
