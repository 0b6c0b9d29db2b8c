"""Which cases of a test `make test` runs. `make test-long` runs the others."""

import inspect

import pytest

# `@long_unless(lambda seed: seed < 3)`. The function takes any of the test's parameters by name.
long_unless = pytest.mark.long_unless.with_args


def mark_long_cases(items):
    for item in items:
        for mark in item.iter_markers("long_unless"):
            [is_quick] = mark.args
            names = inspect.signature(is_quick).parameters
            if not is_quick(*(item.callspec.params[name] for name in names)):
                item.add_marker("long")
