"""What `rankband import` would send for a file, without a service."""

import tempfile
from dataclasses import fields
from pathlib import Path
from types import SimpleNamespace

from rankband.v1 import leaderboard_pb2 as pb
from rankband_cli.importing.events import Mapping, batches
from rankband_cli.importing.sources import InputFile, open_table
from rankband_cli.importing.summary import Summary

_DEFAULTS = dict.fromkeys(field.name for field in fields(Mapping)) | {
    "player": "name",
    "points": "pts",
    "only_periods": (),
    "groups": (),
    "source": "",
    "rounding": False,
    "each": 0,
}


def read(content, format="csv", part=None, decimals=0, is_duration=False, **options):
    mapping, summary = Mapping(**_DEFAULTS | options), Summary()
    form = pb.GetFormatResponse(decimals=decimals, is_duration=is_duration, time_zone="UTC")
    with tempfile.NamedTemporaryFile() as file, tempfile.TemporaryFile() as scratch:
        path = Path(file.name)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        source, template = InputFile(path, format, "utf-8-sig", part), pb.SubmitScoresRequest()
        with open_table(source, mapping.columns(), summary.failed.add) as table:
            made = list(batches(table, mapping, template, form, scratch, summary.note))
    events = [event for batch in made for event in batch.request.events]
    return SimpleNamespace(
        events=events,
        scores=[(event.player_id, event.points) for event in events],
        ids=[event.match_id for event in events],
        lines=[line for batch in made for line in batch.lines],
        failed=sorted(summary.failed.first),
        unscored=summary.unscored.first,
        totals=summary.totals.first,
    )
