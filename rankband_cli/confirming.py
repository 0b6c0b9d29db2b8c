"""Commands that destroy or move data say what they will do, and ask."""

import sys

import click

from rankband_cli.output import printable

yes_option = click.option("-y", "--yes", is_flag=True, help="Do not ask first.")


def will_ask(yes: bool) -> bool:
    return not yes and sys.stdin.isatty()


def confirm(what: str, yes: bool, always: bool = False) -> None:
    """A script is not asked. Only where it is `always` called for does it need --yes."""
    if will_ask(yes):
        click.confirm(f"{printable(what)} Go on?", abort=True, err=True)
    elif always and not yes:
        raise click.ClickException(f"{printable(what)} To go on, add --yes")
