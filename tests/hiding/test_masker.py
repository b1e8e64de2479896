from collections import namedtuple
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from urllib.parse import quote
from uuid import UUID

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hinny.masking.masker import Masker


@dataclass(slots=True)
class Card:
    number: str
    holder: str


def test_fields_are_hidden_at_any_depth_whatever_their_spelling():
    pair = namedtuple("Pair", "tax_id other")
    payload = {"Tax ID": 1, "number": 2, "all": [{"taxId": [3]}, pair(4, 5)], "card": Card("6", "x")}
    assert Masker(["tax_id", "card.number"]).input([payload]) == [
        {
            "Tax ID": "***",
            "number": 2,
            "all": [{"taxId": "***"}, {"tax_id": "***", "other": 5}],
            "card": {"number": "***", "holder": "x"},
        }
    ]
    assert payload["Tax ID"] == 1


@pytest.mark.parametrize(
    ("value", "spelling"),
    [
        *[
            ("4111 1111 2222 3333", each)
            for each in ("4111111122223333", "4,111,111,122,223,333", "4111-1111")
        ],
        *[("007", "7"), (42, "042"), ("1.234,50", "1234.5"), (Decimal("12.00"), "12"), (12.5, "12.50")],
        *[("1970-01-02", each) for each in ("02.01.1970", "1/2/1970", "1970, 1, 2", "19700102")],
        *[
            (date(1970, 1, 2), "1970-01-02"),
            ("de02 1203", "DE021203"),
            ("Straße", "STRASSE"),
            (b"x17", "x17"),
        ],
        *[("a+b@x.test", "a%2Bb%40x.test"), ("Zoë", "Zo\\u00eb"), ("O'Neil", "O''Neil"), ("田中", "田中")],
        *[(UUID(int=2**127 + 99), UUID(int=2**127 + 99).hex), ({"parts": ["x17"]}, "x17")],
    ],
)
@pytest.mark.parametrize("others", [0, 1000])
def test_a_value_is_found_however_a_step_has_spelled_it(value, spelling, others):
    rows = [{"it": value}, *({"it": f"other{number}"} for number in range(others))]
    text = f"row 123: ({spelling}) is 悪"
    assert Masker(["it"], [rows]).text(text) == Masker(["it"]).text(text, [rows]) == "row 123: (***) is 悪"


@given(st.text(st.sampled_from("abé'\"\\\n.(1"), max_size=12))
@settings(derandomize=True, deadline=None, database=None)
def test_a_value_is_hidden_however_python_quotes_it(middle):
    value = f"QQQ{middle}QQQ"
    text = f"{value} {value!r} {value!a} {value.encode()} {quote(value)} { ({'a': value}) }"
    assert "Q" not in Masker(["secret"]).text(text, [{"Secret": value}])


def test_a_value_is_known_by_the_name_before_it():
    text = """{'card': 1, "Card": "a b", 'cards': 2} Row(card=Decimal('3'), n=4) <card>5</card> card: short"""
    assert Masker(["card"]).text(text) == (
        """{'card': ***, "Card": "***", 'cards': 2} Row(card=***, n=4) <card>***</card> card: short"""
    )


def test_a_value_of_several_words_is_masked_whole_after_its_name_and_in_a_url():
    masker = Masker(["name", "card"], [{"name": "Ada Byron", "card": "4111 2222 3333"}])
    assert masker.text("name=Ada Byron; GET /4111%202222%203333") == "name=***; GET /***"
    assert masker.payload(["name=Ada Byron"]) == ["name=***"]


def test_a_document_that_is_still_text_tells_its_hidden_values():
    assert Masker(["cvv"], ['{"id": 1, "cvv": "737"}']).text("1 has 737") == "1 has ***"


def test_a_short_value_is_masked_where_a_step_put_it_and_not_where_it_stands_by_chance():
    loaded = {"id": "12", "pin": "12", "iban": "de02 1203", "memo": "to DE021203 on the 12th"}
    masker = Masker(["pin", "iban"], [loaded])
    assert masker.input(loaded) == {"id": "12", "pin": "***", "iban": "***", "memo": "to *** on the 12th"}
    later = {"id": 12, "code": 12.0, "sum": Decimal("12.50"), "line": "12;123", "raw": b"12"}
    assert masker.payload(later, loaded) == {**later, "code": "***", "line": "***;123", "raw": "***"}


def test_the_message_about_a_raw_line_keeps_its_place_and_its_cause():
    masker = Masker(["ssn"])
    assert masker.unparsed("a.csv line 3: '078x' in 'ssn' is not a number.", "3,078x") == (
        "a.csv line 3: *** in 'ssn' is not a number."
    )
    assert masker.unparsed("a.csv line 345: 3 fields, but the header has 2.", "345,3,2") == (
        "a.csv line 345: 3 fields, but the header has 2."
    )


def test_a_value_that_holds_itself_is_gone_through_once():
    row = {"card": "41110001"}
    row["all"] = [row, row]
    assert Masker(["card"], [row]).text("41110001") == "***"
