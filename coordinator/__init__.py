"""The topology, and the duties of the leader: repair, jobs and cleaning up."""
