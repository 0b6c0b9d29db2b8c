"""Which cases of a test `make test` runs. `make test-long` runs the others."""

import inspect

import pytest

# `@long_unless(lambda seed: seed < 3)`. The function takes any of the test's parameters by name.
long_unless = pytest.mark.long_unless.with_args
# For a test of code that is the same on a cluster, where it costs several times as much.
long_on_a_cluster = pytest.mark.long_on_a_cluster


def mark_long_cases(items):
    for item in items:
        is_marked = item.get_closest_marker("long_on_a_cluster")
        if is_marked and "cluster" in item.callspec.params.values():
            item.add_marker("long")
        for mark in item.iter_markers("long_unless"):
            [is_quick] = mark.args
            names = inspect.signature(is_quick).parameters
            if not is_quick(*(item.callspec.params[name] for name in names)):
                item.add_marker("long")
