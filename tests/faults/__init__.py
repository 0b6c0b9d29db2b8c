"""A seeded run of faults against real processes, and the check of what clients saw meanwhile."""
