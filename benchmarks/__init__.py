"""Measurements for developers, each on a service of its own. They are not in the wheel."""
