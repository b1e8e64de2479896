from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from typing import NamedTuple

import pytest

from hinny import Job
from hinny.operations import instances, records
from hinny.store.homes import open_home


class Row(NamedTuple):
    id: int
    card: str


@dataclass
class Payer:
    name: str
    card: str


def search(**query):
    with open_home() as home, home.open_log(instances.find(home, "last")) as file:
        return list(records.search(file, records.Query(**query)))


@pytest.mark.parametrize(
    ("field", "value", "numbers"),
    [
        *[("n", "7", [1]), ("n", "007", [1, 2]), ("sum", "1.5", [1]), ("day", "2026-01-05", [1])],
        *[("payer.name", "Ada", [1]), ("tags", "b", [2]), ("a.b", "dot", [2]), ("ok", "TRUE", [1])],
        *[("", "Ada", [1, 3]), ("sum", "null", [2]), ("payer.name", "Ad", []), ("n", "sNaN", [])],
    ],
)
def test_a_search_matches_whole_values_as_they_are_shown(field, value, numbers):
    first = {"n": 7, "sum": Decimal("1.50"), "day": date(2026, 1, 5), "payer": Payer("Ada", ""), "ok": True}
    Job("job").run([first, {"n": "007", "sum": None, "tags": ["a", "b"], "a.b": "dot"}, "Ada"])
    assert [each.number for each in search(where=[(field, value)])] == numbers


def test_a_hidden_field_is_hidden_in_objects_and_named_tuples_and_their_errors():
    job = Job("job", max_failed_records=-1, redact=["card"])
    job.step(lambda row: int(f"card {row.card}"))
    job.run([Payer("Ada", "41110001"), Row(1, "41110002")])
    shown = search()
    assert [each.input for each in shown] == [{"name": "Ada", "card": "***"}, "***"]
    assert "4111" not in repr(shown)


def test_a_search_through_big_blocks_gives_each_record_once():
    Job("job", block_size=4500).run(range(5000))
    assert [each.number for each in search(start=2)] == list(range(2, 5001))
