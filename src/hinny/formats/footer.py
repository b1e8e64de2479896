"""Rows of totals and notes, which stand after a table's records or among them."""

import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from decimal import Decimal
from functools import partial

from hinny.formats import spellings
from hinny.formats.kinds import NUMBER, Row, words_over_figures
from hinny.formats.reader import File
from hinny.formats.stretch import Stretch
from hinny.formats.text import contains

_WORDS = r"(sub|grand)?[ -]?tota(l|ls|le|al)|sum|\w*summe|gesamt\w*|summ?a|razem|итого|合计|合計"
_TOTAL = re.compile(rf"^\W*({_WORDS})\b|\b({_WORDS}|balance|saldo|average)\W*$", re.I)
_SUBTOTAL = "this looks like a row of totals. Pass footer=0 to take such rows as records."
_LONGEST_FOOTER = 20


def without_footer(stretches: Iterable[Stretch], count: int, file: File) -> Iterator[Stretch]:
    """Passes over the last `count` rows."""
    held: deque[Stretch] = deque()
    spare = -count
    for stretch in stretches:
        held.append(stretch)
        spare += len(stretch)
        while held and len(held[0]) <= spare:
            spare -= len(held[0])
            yield held.popleft()
    for stretch in held:
        yield stretch.part(0, max(spare, 0))
        for item in stretch.part(max(spare, 0), len(stretch)):
            file.pass_over(item.line, "footer", item.text)
        spare -= len(stretch)


def failing_totals(
    stretches: Iterable[Stretch], sample: list[Row], again: Callable[[], Iterable[Stretch]] | None
) -> Iterator[Stretch]:
    """`sample` is the first records. `again` reads all of them anew, or is None if the end is settled."""
    labelled = [row for row in sample if _TOTAL.search(_label(row))]
    sample = [row for row in sample if (row.filled[1:] or not row.cells[1:]) and row not in labelled]
    # Before the end only these are looked for, since that must be fast, and only if records do not say them.
    words = ("otal", "OTAL") if sum(not _is_stray(row, sample, tuple) for row in labelled) < 3 else ()
    held: deque[Stretch] = deque()
    for stretch in stretches:
        for word in filter(partial(contains, "\n".join(stretch.texts)), words):
            for at in (at for at, text in enumerate(stretch.texts) if word in text):
                if _TOTAL.search(_label(row := Row(stretch.item(at)))) and _is_stray(row, sample, tuple):
                    stretch.errors.setdefault(at, _SUBTOTAL)
        held.append(stretch)
        if len(held) > 2:
            yield held.popleft()
    last = [(stretch, at) for stretch in held for at in range(len(stretch))[-_LONGEST_FOOTER:]]
    for count, (stretch, at) in enumerate(reversed(last), 1):
        if not again or (at not in stretch.errors and not _is_stray(Row(stretch.item(at)), sample, again)):
            break
        if stretch.errors.get(at, _SUBTOTAL) == _SUBTOTAL:
            stretch.errors[at] = (
                f"this looks like a row of totals or a note. Pass footer={count} to leave out the rows from "
                "here on, or footer=0 if they are records."
            )
    yield from held


def _label(row: Row) -> str:
    return "" if row.error else next((cell[:200] for cell in row.cells if re.match(r"\W*[^\W\d]", cell)), "")


def _is_stray(row: Row, sample: list[Row], records: Callable[[], Iterable[Stretch]]) -> bool:
    """It takes two signs, since any one of them may be a record's."""
    above, label = [each for each in sample if each.line < row.line], _label(row)
    holes = [at for at, c in enumerate(row.cells) if not c and above and all(r.cells[at] for r in above)]
    is_foreign = 0 in words_over_figures(row, above)
    if _TOTAL.search(label):
        is_sure = re.search(r"^(sub|grand)\W?total|:$", label, re.I)
        return bool(holes or is_foreign or is_sure) or _adds_up(row, records)
    is_note = len(row.filled) == 1 and re.search(r"^\W*end\b|:|( \S+){3}", label, re.I)
    return bool(holes and (is_foreign or is_note)) or ((is_foreign or 0 in holes) and _adds_up(row, records))


def _adds_up(row: Row, records: Callable[[], Iterable[Stretch]]) -> bool:
    """One of its numbers is the sum of the column above it, to a thousandth, with either decimal mark."""

    def amount(cell: object, mark: int) -> Decimal:
        return spellings.number(re.sub("[$€£¥₹%]", "", str(cell)).strip())[mark] or Decimal()

    sums = {(at, mark): Decimal() for at in row.filled if row.kinds[at] == NUMBER for mark in (0, 1)}
    for item in (item for stretch in (records() if sums else ()) for item in stretch):
        for at, mark in sums if item.line < row.line and not item.error else ():
            sums[at, mark] += amount(item.value[at], mark)
    return any(abs(sum - amount(row.cells[at], mark)) < abs(sum) / 1000 for (at, mark), sum in sums.items())
