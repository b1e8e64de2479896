from collections import namedtuple
from dataclasses import dataclass
from datetime import date

from hypothesis import given, settings
from hypothesis import strategies as st

from hinny.masking.redaction import redact, redact_record, redact_text
from hinny.model.record import Record, StepError


@dataclass(slots=True)
class Card:
    number: str
    holder: str


def test_fields_are_hidden_at_any_depth_whatever_their_spelling():
    pair = namedtuple("Pair", "tax_id other")
    payload = {"Tax ID": 1, "number": 2, "all": [{"taxId": [3]}, pair(4, 5)], "card": Card("6", "x")}
    assert redact(payload, ["tax_id", "card.number"]) == {
        "Tax ID": "***",
        "number": 2,
        "all": [{"taxId": "***"}, {"tax_id": "***", "other": 5}],
        "card": {"number": "***", "holder": "x"},
    }
    assert payload["Tax ID"] == 1


def test_values_leave_messages_and_text_even_after_a_step_changed_them():
    record = Record(
        input={"pin": "12", "born": date(1970, 1, 2), "iban": "de02 1203"},
        payload="12;DE02 1203;kept",
        vars={"note": "was de02 1203"},
        errors=[
            StepError("check", "ValueError", "row 123: pin=12, born datetime.date(1970, 1, 2), 1970-01-02")
        ],
    )
    shown = redact_record(record, ["pin", "born", "iban"])
    assert shown.errors[0].message == "row 123: pin=***, born ***, ***"
    assert (shown.payload, shown.vars) == ("***;***;kept", {"note": "was ***"})


def test_a_row_that_could_not_be_parsed_is_hidden_whole():
    error = StepError("load", "InputError", "a.csv line 3: '078x' in 'ssn' is not a number.")
    shown = redact_record(Record(payload="1,078x", input="1,078x", errors=[error]), ["ssn"])
    assert (shown.payload, shown.input) == ("***", "***")
    assert shown.errors[0].message == "a.csv line 3: *** in 'ssn' is not a number."


def test_without_fields_nothing_changes():
    record = Record(payload=Card("1", "x"))
    assert redact_record(record, ()) is record


@given(st.text(st.sampled_from("abé'\"\\\n.(1"), max_size=12))
@settings(derandomize=True, deadline=None, database=None)
def test_a_value_is_hidden_however_python_quotes_it(middle):
    value = f"QQQ{middle}QQQ"
    assert "Q" not in redact_text(f"{value} {value!r} { ({'a': value}) }", ["secret"], {"Secret": value})
