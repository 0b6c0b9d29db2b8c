"""backup and restore."""

import os
from pathlib import Path

import click

from rankband_cli.confirming import confirm, yes_option
from rankband_cli.data_folder import default_data_dir, running_services
from rankband_cli.embedded import backups
from rankband_cli.output import count

_FOLDER = click.Path(file_okay=False, path_type=Path)


@click.command()
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@click.option("--data-dir", type=_FOLDER, help="Default: that of your running service.")
@yes_option
def backup(file: Path, data_dir: Path | None, yes: bool) -> None:
    """Write all that `rankband serve` keeps into one zip FILE. The service may go on running."""
    running = {service.data_dir for service in running_services()}
    if data_dir is None and len(running) > 1:
        raise click.UsageError("several services are running; choose one with --data-dir")
    if file.exists():
        confirm(f"This replaces {file}.", yes, always=True)
    os.umask(0o077)
    folder = data_dir or next(iter(running), default_data_dir())
    click.echo(f"Backed up {_describe(backups.back_up(folder, file))} from {folder} to {file}.")


@click.command()
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--data-dir", type=_FOLDER, default=default_data_dir(), show_default=True)
@yes_option
def restore(file: Path, data_dir: Path, yes: bool) -> None:
    """Make a data folder what it was when FILE was written. Its service must be stopped."""

    def approve(contents: backups.Contents) -> None:
        what = (
            f"This sets aside the data in {data_dir}, and puts {_describe(contents)} in its place."
        )
        confirm(what, yes, always=True)

    os.umask(0o077)
    contents, former = backups.restore(file, data_dir, approve)
    click.echo(
        f"Restored {_describe(contents)}. Start it with `rankband serve --data-dir {data_dir}`."
    )
    if former:
        click.echo(f"The former data is in {former}; delete that when you are sure.")


def _describe(contents: backups.Contents) -> str:
    frozen = count(len(contents.archive_stems), "frozen board")
    return f"{count(len(contents.leaderboards), 'leaderboard')} with {frozen}"
