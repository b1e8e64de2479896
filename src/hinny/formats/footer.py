"""Rows at the end of a table that are not records."""

import re
from collections import deque
from collections.abc import Iterable, Iterator

from hinny.formats import spellings
from hinny.formats.values import as_text
from hinny.model.source import Chunk

#: Records, and the text of each in the file.
Parsed = tuple[Chunk, list[str]]

_TOTAL = re.compile(r"((grand )?totals?|summe?|gesamt)\s*:?", re.I)


def without_footer(parsed: Iterable[Parsed], footer: int | None) -> Iterator[Parsed]:
    """Drops the last `footer` rows. If that is None, a last row that adds up the others fails."""
    held: deque[Parsed] = deque()
    count = 0
    for chunk, texts in parsed:
        held.append((chunk, texts))
        count += len(texts)
        while count - len(held[0][1]) >= (footer or 1):
            count -= len(held[0][1])
            yield held.popleft()
    if footer is None and held:
        _fail_totals(*held[-1])
    keep = count - (footer or 0)
    for chunk, texts in held:
        if keep > 0:
            errors = {at: error for at, error in chunk.errors.items() if at < keep}
            lines = chunk.lines and chunk.lines[:keep]
            yield Chunk(chunk.values[:keep], chunk.columns, chunk.separator, chunk.file, lines, errors), texts
        keep -= len(texts)


def _fail_totals(chunk: Chunk, texts: list[str]) -> None:
    last = len(texts) - 1
    if last in chunk.errors:
        return
    cells = [as_text(cell).strip() for cell in chunk.payload(last).values()]
    label, *figures = list(filter(None, cells)) or [""]
    adds_up = figures and all(spellings.number(figure) != (None, None) for figure in figures)
    if _TOTAL.fullmatch(label) and adds_up:
        chunk.values = [*chunk.values[:last], texts[last].rstrip("\r\n")]
        chunk.errors[last] = (
            f"{chunk.origin(last)}: this looks like a row of totals. Pass footer=1 to leave it out, or "
            "footer=0 if it is a record."
        )
