"""hinny copy-home"""

from __future__ import annotations

import click

from hinny import operations
from hinny.cli import output
from hinny.operations.wording import counted


@click.command("copy-home")
@click.argument("to")
def copy_home(to: str) -> None:
    """Copy the instances, watermarks and triggers' state of $HINNY_HOME to a new home.

    TO is a folder or a postgresql:// URL. Stop `hinny serve` first, and use only the new home afterwards.
    """
    with operations.open_home() as source, operations.open_home(to) as target:
        count = operations.copy_home(source, target)
        output.say(f"Copied {counted(count, 'instance')} to {target}. Set HINNY_HOME to it from now on.")
