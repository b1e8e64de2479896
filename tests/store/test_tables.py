"""Rows come out of a patch as they went in, however they are cut, picked and joined."""

import random
from datetime import date
from decimal import Decimal

import pytest

from hinny import pickling
from hinny.engine.execution.copies import patch_of
from hinny.model import tables
from hinny.store import selections
from hinny.store.values import Values

TEXTS = ["", "a", "7", "é😀", "\ud800", "\r", "\0", "None"]
COLUMNS = [TEXTS, [""], [*TEXTS, "\n", "a\nb"], [*TEXTS, None, 7], [1, True, 1.0], [Decimal("1.0"), date.min]]


@pytest.mark.parametrize("seed", range(60))
def test_rows_keep_their_values_and_types(seed):
    rng, pieces, expected = random.Random(seed), [], []
    names = "abc"[: rng.randint(1, 3)]
    for _ in range(rng.randint(1, 4)):
        pools = {name: rng.choice(COLUMNS) for name in names}
        rows = [{name: rng.choice(pools[name]) for name in names} for _ in range(rng.randint(1, 6))]
        patch, waiting = patch_of(1, Values(selections.between(0, len(rows)), rows))
        values = rng.choice([waiting, Values.decode(patch.selection, patch.data, pickling.load)])
        cuts = sorted(rng.randint(0, len(rows)) for _ in range(3))
        for start, stop in rng.choice([[(0, len(rows))], [cuts[:2], cuts[1:]], [cuts[1:], cuts[:2]]]):
            pieces.append(values.payloads[start:stop])
            expected += rows[start:stop]
        picked = [at for at in range(len(rows)) if rng.random() < 0.6]
        assert repr(list(values.only(selections.of(picked)).payloads)) == repr([rows[at] for at in picked])
    table = tables.join(pieces)
    assert (len(table), repr(list(table))) == (len(expected), repr(expected))
    assert repr(table.cells()) == repr([cell for row in expected for cell in row.values()])
    assert repr(list(table.column("a"))) == repr([row["a"] for row in expected])


@pytest.mark.parametrize("seed", range(30))
def test_lines_that_are_cut_and_joined_give_their_rows(seed):
    rng = random.Random(seed)
    names = tuple("abc"[: rng.randint(1, 3)])
    rows = [{name: rng.choice(TEXTS) for name in names} for _ in range(rng.randint(1, 6))]
    table = tables.TextTable(names, "\n".join(",".join(row.values()) for row in rows), ",", len(rows))
    one, other = sorted(rng.randint(0, len(rows)) for _ in range(2))
    pieces = [table[:one], table[one:other], table[other:]]
    assert list(map(list, pieces)) == [rows[:one], rows[one:other], rows[other:]]
    assert list(tables.join(pieces)) == [table[at] for at in range(len(table))] == rows
