"""Runs one case, on a service that it starts: `make benchmark CASE=calls ARGS=--help`."""

import click

from benchmarks import (
    bands,
    calls,
    corrections,
    groups,
    importing,
    life,
    many_boards,
    over_http,
    overload,
    rates,
    retention,
    variations,
)
from benchmarks.capacity.command import capacity
from benchmarks.soak.command import soak

main = click.Group(
    help=__doc__,
    context_settings={"show_default": True},
    commands=[
        life.life,
        calls.calls,
        importing.importing,
        variations.variations,
        over_http.over_http,
        rates.tls,
        rates.versions,
        many_boards.many,
        bands.bands,
        groups.groups,
        corrections.corrections,
        retention.retention,
        overload.overload,
        soak,
        capacity,
    ],
)

if __name__ == "__main__":
    main(prog_name="python -m benchmarks")
