"""Rows under a table's header that are not records: units, the names in another language, or a rule."""

import re
from collections.abc import Iterable, Iterator, Sequence

from hinny.formats.footer import Parsed
from hinny.model.source import Chunk

_FIGURE = re.compile(r"[-+]?\d[\d.,:/ T+-]*")
_NO_VALUE = re.compile(r"[-?.]*|#?n/?a|nan|null|none|nil|unknown|missing|tbd|\\N", re.I)
_BRACKETED = re.compile(r"[(\[].*[)\]]")
_RULE = re.compile(r"-{2,}|={2,}")


def looks_like_subheader(rows: Sequence[list[str]]) -> bool:
    """The first row has no figure, and has words above the columns in which all the others have figures."""
    first, *others = ([cell.strip() for cell in row] for row in rows)
    filled = list(filter(None, first))
    if len(filled) > 1 and all(map(_RULE.fullmatch, filled)):
        return True
    if any(map(_FIGURE.fullmatch, first)):
        return False
    words = [at for at, cell in enumerate(first) if not _NO_VALUE.fullmatch(cell)]
    over_figures = [at for at in words if _holds_figures([row[at] for row in others if at < len(row)])]
    # One such word beside other text is more likely a record's bad value, which is for the steps to judge.
    if len(over_figures) == 1 < len(words):
        return bool(_BRACKETED.fullmatch(first[over_figures[0]]))
    return bool(over_figures)


def _holds_figures(cells: list[str]) -> bool:
    values = [cell for cell in cells if not _NO_VALUE.fullmatch(cell)]
    return len(values) > 1 and all(map(_FIGURE.fullmatch, values))


def without_subheader(parsed: Iterable[Parsed], count: int | None, doubtful: int | None) -> Iterator[Parsed]:
    """Drops the first `count` rows. If that is None, a first row on the line `doubtful` fails."""
    for chunk, texts in parsed:
        if count is None and chunk.lines and chunk.lines[0] == doubtful and 0 not in chunk.errors:
            chunk.values = [texts[0].rstrip("\r\n"), *chunk.values[1:]]
            chunk.errors[0] = (
                f"{chunk.origin(0)}: this looks like a row of units or a second header. Pass subheader=1 to "
                "leave it out, or subheader=0 if it is a record."
            )
        elif count:
            cut, count = count, max(count - len(texts), 0)
            errors = {at - cut: error for at, error in chunk.errors.items() if at >= cut}
            lines, texts = chunk.lines and chunk.lines[cut:], texts[cut:]
            chunk = Chunk(chunk.values[cut:], chunk.columns, chunk.separator, chunk.file, lines, errors)
        if texts:
            yield chunk, texts
