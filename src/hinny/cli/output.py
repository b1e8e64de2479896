"""Everything that the command prints passes through here, so that data stays text and secrets stay out."""

from __future__ import annotations

import io
import json
import os
import re
import sys
from collections.abc import Collection, Iterable, Sequence
from typing import Any, TextIO

import click

from hinny.masking.masker import Masker
from hinny.masking.secrets import hide

# Control characters, those that reorder or break a line, and halves of characters.
_UNPRINTABLE = "\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff"
_IN_A_LINE = re.compile(f"[\t\n{_UNPRINTABLE}]")
_IN_LINES = re.compile(f"[{_UNPRINTABLE}]")
_COLOURS = {
    "green": "completed successful",
    "yellow": "completed_with_failures stopped interrupted",
    "red": "failed damaged",
    "cyan": "loading queued running",
}
_COLOUR_OF = {status: colour for colour, statuses in _COLOURS.items() for status in statuses.split()}

_reserved: TextIO | None = None


def text(value: object, *, lines: bool = False) -> str:
    """Without secrets, and with whatever a terminal would act on spelled out."""
    pattern = _IN_LINES if lines else _IN_A_LINE
    return pattern.sub(lambda match: ascii(match[0])[1:-1], hide(str(value)))


def reserve_stdout() -> None:
    """From now on only `emit` reaches standard output. What steps and subprocesses print goes to stderr."""
    global _reserved
    sys.stdout.flush()
    if sys.stdout is sys.__stdout__:
        _reserved = os.fdopen(os.dup(1), "w", encoding="ascii")
        os.dup2(2, 1)
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(line_buffering=True)


def emit(fields: dict[str, Any]) -> None:
    """One line of JSON, without secrets."""
    stream, line = _reserved or sys.stdout, json.dumps(fields, default=str)
    if hide(line) != line:
        # Value by value, so that it stays JSON.
        line = json.dumps(Masker().input(json.loads(line)))
    stream.write(line + "\n")
    stream.flush()


def _echo(line: str, err: bool) -> None:
    encoding = (sys.stderr if err else sys.stdout).encoding or "utf-8"
    colour = False if os.environ.get("NO_COLOR") else None
    click.echo(line.encode(encoding, "backslashreplace").decode(encoding), err=err, color=colour)


def say(message: str = "", *, err: bool = False) -> None:
    _echo(text(message, lines=True), err)


def warn(message: str) -> None:
    say(message, err=True)


def heading(subject: str, status: str, *, err: bool = False) -> None:
    styled = click.style(status.replace("_", " "), fg=_COLOUR_OF.get(status), bold=True)
    _echo(f"{click.style(text(subject), bold=True)}: {styled}", err)


def table(
    header: Sequence[str],
    rows: Iterable[Sequence[object]],
    *,
    right: Collection[str] = (),
    indent: str = "",
    err: bool = False,
) -> None:
    """Streams, with the widths that the first rows need. The columns named in `right` are right-aligned."""
    widths = [len(name) for name in header]

    def line(cells: Sequence[str]) -> str:
        fitted = []
        for name, cell, width in zip(header, cells, widths, strict=True):
            shown = cell
            if name in ("status", "outcome") and cell in _COLOUR_OF:
                shown = click.style(cell, fg=_COLOUR_OF[cell])
            gap = " " * (width - len(cell))
            fitted.append(gap + shown if name in right else shown + gap)
        return indent + "  ".join(fitted).rstrip()

    texts = ([text(cell) for cell in row] for row in rows)
    first = [row for _, row in zip(range(200), texts, strict=False)]
    widths = [max(map(len, column)) for column in zip(header, *first, strict=True)]
    if first:
        _echo(click.style(line(header), dim=True), err)
    for some in (first, texts):
        for row in some:
            _echo(line(row), err)
