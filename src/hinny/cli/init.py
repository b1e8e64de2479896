"""hinny init"""

from __future__ import annotations

import os
import shlex
from importlib import resources
from pathlib import Path

import click

from hinny.cli import output
from hinny.model.errors import UsageError

_FILES = ("job.py", "orders.csv", "test_job.py")


@click.command()
@click.argument("folder", default=".", type=click.Path(file_okay=False, path_type=Path))
def init(folder: Path) -> None:
    """Write a small working job, with sample data and a test, here or into FOLDER. Overwrites nothing."""
    if taken := [str(folder / name) for name in _FILES if os.path.lexists(folder / name)]:
        raise UsageError(
            f"{', '.join(taken)} would be overwritten, so nothing was written. "
            "Name an empty folder, as in: hinny init starter"
        )
    folder.mkdir(parents=True, exist_ok=True)
    for name in _FILES:
        with open(folder / name, "xb") as file:
            file.write((resources.files("hinny.cli") / "starter" / f"{name}.txt").read_bytes())
    enter = "" if folder == Path() else f"\n  cd {shlex.quote(str(folder))}"
    output.say(f"Wrote {', '.join(_FILES)}.\n\nNext:{enter}")
    output.say("  hinny run job.py\n  hinny show last --record 3\n  pytest")
