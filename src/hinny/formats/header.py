"""Finds a table's header among its first rows, or says why the file has more than one reading."""

import re

from hinny.formats.kinds import ADDRESS, DATE, NUMBER, Row, are_figures, column, most, words_over_figures

_YEAR = re.compile(r"(19|20)\d\d")


def find(rows: list[Row]) -> int:
    """The position of the first row, unless a later row of names suits the rows under it better."""

    def outgrows(row: Row) -> bool:
        return len(row.filled) > len(rows[found].filled) or not row.fits(rows[found])

    found = 0
    for at, row in enumerate(rows):
        below = rows[at + 1 :]
        if row.error or len(row.filled) < 2 or not outgrows(row) or not _has_names(row, below):
            continue
        is_wider = most(map(outgrows, below)) if below else len(rows[found].filled) == 1
        if _stands_out(row, below) or (is_wider and not row.is_prose):
            found = at if not below or most(each.fits(row) for each in below) else found
    return found


def doubt(rows: list[Row], at: int) -> str | None:
    """Why the row at that position cannot be taken for the header unasked."""
    header, below = rows[at], rows[at + 1 :]
    if at and not _are_titles(rows[:at], header, below):
        return either(next((row for row in rows[:at] if len(row.filled) > 1), rows[0]), header)
    used = {position for row in below if row.fits(header) for position in row.filled}
    is_title = header.filled == [0] and (len(used) > 1 or most(len(row.filled) > 2 for row in below))
    if is_title or len(used) > 2 * len(header.filled) or not _has_names(header, below):
        return (
            f"line {header.line} ({header.text[:60]!r}) does not look like a header. If the file has none, "
            f"pass header=False. Or it may be a title: then pass header_line={header.line + 1} or later. "
            f"If it is the header, pass header_line={header.line}."
        )
    if below and len(used & {*below[0].filled} - {*header.filled}) > 1 and not below[0].has_figures:
        return either(header, below[0])
    apart = [row for row in below if row.gap]
    if len(header.filled) == len(apart) == 1 and apart[0] in below[:-1][:3] and "9" not in apart[0].kinds[0]:
        return either(header, apart[0])
    return None


def either(one: Row, other: Row) -> str:
    return (
        f"line {one.line} ({one.text[:40]!r}) may be a title or the header, and line {other.line} "
        f"({other.text[:40]!r}) could be the header too. "
        f"Pass header_line={one.line} or header_line={other.line}."
    )


def _stands_out(row: Row, below: list[Row]) -> bool:
    return (row.gap and not (below and below[0].gap)) or bool(words_over_figures(row, below))


def _has_names(row: Row, below: list[Row]) -> bool:
    """No cell is a figure, or is like those under it. But years and dates may name columns of numbers."""
    if (len(row.filled), row.cells[0][:2]) == (1, "# ") or (len(row.filled), row.cells[0][-1:]) == (2, ":"):
        return False  # It is a comment, or a label with its value.
    below = [each for each in below if each.cells != row.cells and each.fits(row)]
    years = [at for at in row.filled if _YEAR.fullmatch(row.cells[at])]
    recurs = False
    for at in row.filled:
        kind, kinds = row.kinds[at], column(below, at)
        if kind == DATE or (at in years and len(years) > 1):
            if NUMBER not in kinds or most(_YEAR.fullmatch("".join(r.cells[at : at + 1])) for r in below):
                return False
        elif kind in (NUMBER, ADDRESS) or ("9" in kind and most(each == kind for each in kinds)):
            return False
        recurs |= len(kind) > 1 and kind in kinds
    return not recurs or bool(words_over_figures(row, below))


def _are_titles(above: list[Row], header: Row, below: list[Row]) -> bool:
    """Each is one cell, a sentence, or a label with its value, and they are no table of their own."""
    if all(len(row.filled) == 1 for row in above) and len(header.filled) > 2 and (below or not above[1:]):
        return True
    pairs = [row for row in above if len(row.filled) > 1 and row.is_prose <= header.is_prose]
    if not _stands_out(header, below) or any(len(row.filled) > 2 for row in pairs):
        return False
    is_apart = header.gap and len(header.filled) > 2
    is_table = pairs[2:] and words_over_figures(pairs[0], pairs[1:])
    return not pairs or not _has_names(pairs[0], []) or (is_apart and not is_table)


def second_header(body: list[Row]) -> list[Row]:
    """The rows at the top of the records that hold units, more names or a rule of dashes."""
    if body and all(re.fullmatch("[-=]{2,}", cell) for cell in body[0].cells):
        return body[:1]
    for count, row in enumerate(body[:3], 1):
        if row.has_figures:
            break
        words = words_over_figures(row, below := body[count:])
        if below[1:] and words and (words[1:] or column(below, words[0])[1:]):
            # Beside other text, one word is a record's bad value if the row fits another column of figures.
            figures = [at for at in range(len(row.cells)) if are_figures(column(below, at))]
            is_name = not re.search(r"[\d#]", row.cells[words[0]])
            is_alone = is_name and figures == words and column(below, words[0])[0] in (NUMBER, DATE)
            return body[:count] if len(words) >= min(2, len(row.filled)) or is_alone else []
    return []
