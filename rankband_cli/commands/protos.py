"""protos."""

import shutil
from pathlib import Path

import click

import rankband

_PACKAGE = Path(rankband.__file__).parent
_WITHIN = Path("rankband/v1")


@click.command()
@click.argument("folder", type=click.Path(file_okay=False, path_type=Path))
def protos(folder: Path) -> None:
    """Write the API's .proto files under FOLDER, which is then protoc's import path."""
    (folder / _WITHIN).mkdir(parents=True, exist_ok=True)
    for source in sorted((_PACKAGE / "v1").glob("*.proto")):
        click.echo(shutil.copyfile(source, folder / _WITHIN / source.name))
