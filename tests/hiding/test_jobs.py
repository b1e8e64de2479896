"""Hidden fields in whole jobs: what must not show, and what still must."""

import csv
import json
import logging
from argparse import Namespace
from collections import deque
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

import pandas
import pydantic
import pytest
import sqlalchemy

from hinny import Job, Stop, Unavailable, UsageError
from hinny.connectors import files, mail
from hinny.masking import secrets
from hinny.masking.fields import Fields
from hinny.operations import instances, mending, open_home, records
from tests.cli.command import hinny, write_job
from tests.engine.helpers import ended
from tests.hiding import outputs
from tests.servers import wait_until

ROWS = [
    {"id": "a", "card": "4111 2222 3333 4444", "cvv": "qzx"},
    {"id": "b", "card": "5500123456789012", "cvv": "qzy"},
]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def cards(**options):
    return Job("cards", redact=["card", "cvv"], max_failed_records=-1, **options)


def assert_hidden(places):
    for name, text in places.items():
        assert not [it for it in ("4111 2", "41112222", "55001234", "qzx", "qzy") if it in text], name


def test_a_groups_error_shows_no_members_value_on_any_other():
    job = cards()
    job.step(lambda row: {"id": row["id"], "pan": int(row["card"].replace(" ", "")), "code": row["cvv"]})
    job.aggregator(lambda rows: int(str(rows[0])), size=2)
    result = job.run(ROWS)
    assert_hidden(places := outputs.everything([1, 2]))
    assert "{'id': 'a', 'pan': ***, 'code': '***'}" in places["show last --record 2"]
    assert [each.input for each in result.records()] == ROWS
    assert next(result.records()).payload == {"id": "a", "pan": 4111222233334444, "code": "qzx"}


def test_a_field_that_one_step_adds_and_the_next_renames_stays_hidden():
    job = cards()
    job.step(lambda number: {"found": [ROWS[number]]}, name="fetch")
    job.step(lambda row: list(row["found"][0].values()), name="rename")
    job.step(lambda row: int(str(row)), name="fail")
    job.run([0, 1])
    assert_hidden(places := outputs.everything([1, 2]))
    assert "['a', '***', '***']" in places["failures.csv"]


@dataclass(frozen=True, slots=True)
class Frozen:
    id: str
    card: str


def test_an_object_that_is_stored_without_its_names_is_hidden_whole():
    cards().run([Frozen("a", ROWS[1]["card"])])
    assert_hidden(outputs.everything([1]))


def in_a_loop():
    for row in ROWS:
        yield {**row, "n": int(row["cvv"])}


def from_lines():
    for line in ["a;qzx;4111 2222 3333 4444"]:
        raise ValueError(f"line 347 has no price: {line}")


def from_elsewhere():
    raise Unavailable(f"cannot verify {ROWS[1]['card']}")


def ambiguous():
    Path("in.csv").write_text('id,card\na,"411,122"\n')
    return files.read("in.csv", columns={"card": float})


@pytest.mark.parametrize(
    ("read", "told"),
    [
        (in_a_loop, "ValueError: invalid literal for int() with base 10: ***"),
        (from_lines, "ValueError: line 347 has no price: ***"),
        (from_elsewhere, "cannot verify ***"),
        (ambiguous, "in.csv line 2: card *** could be *** or ***."),
        (lambda: open("2026 input.csv"), "No such file or directory: '2026 input.csv'"),  # noqa: SIM115
        (lambda: [row["amount"] for row in ROWS], "KeyError: 'amount'"),
    ],
)
def test_a_loading_error_tells_its_cause_without_a_value(read, told, caplog):
    job = cards()
    job.input(read)
    assert told in ended(job).load_error
    assert_hidden({**outputs.everything([]), "log": caplog.text})


def test_a_mended_source_file_is_refused_without_its_values():
    write_job("""
        job = Job("cards", redact=["card"], max_failed_records=-1)
        job.input(lambda path="in.csv": files.read(path, columns={"card": int}))
    """)
    Path("in.csv").write_text("id,card\na,1\nb,x\n")
    hinny("run", "job.py", exits=3)
    Path("new.csv").write_text("id,card\na,1\nb,4111 22x\n")
    assert "line 3: card *** is not" in hinny("retry", "last", "--with", "new.csv", exits=2).stderr


def test_a_refusal_names_a_hidden_param_without_its_values():
    def stop(row):
        raise Stop

    job = cards()
    job.step(stop)
    ended(job, [1], params={"card": ROWS[0]["card"], "day": "1"})
    with pytest.raises(UsageError, match="another value of the hidden param card") as refusal:
        job.run([1], params={"card": ROWS[1]["card"], "day": "1"})
    assert_hidden({"refusal": str(refusal.value)})
    with pytest.raises(UsageError, match="day=1, not 2"):
        job.run([1], params={"card": ROWS[0]["card"], "day": "2"})


def test_a_wait_shows_its_reason_without_a_value():
    def charge(row):
        raise Unavailable(f"no answer for {row['card']}")

    job = cards()
    job.step(charge)
    handle = job.submit(ROWS)
    try:
        wait_until(lambda: json.loads(outputs.printed("show", "last", "--json"))["wait"])
        assert_hidden(places := outputs.everything([1]))
    finally:
        handle.stop()
        handle.result()
    assert "no answer for ***" in places["show last"]


def test_what_is_mailed_has_kinds_and_counts_and_no_message(smtp):
    job = cards()
    # No masker could know these.
    job.step(lambda row: int(row["card"][::-1] + "x"), name="charge")
    job.on_complete(lambda result: mail.Mailer(smtp.url, sender="a@x.test").report(result, to="b@x.test"))
    job.on_complete(lambda result: int(ROWS[1]["card"][::-1] + "x"))
    ended(job, ROWS)
    [report], page = outputs.of_mail(smtp).values(), outputs.of_commands([])["the mailed page"]
    assert "2 x ValueError in charge" in report and "ValueError" in page
    assert not [it for it in ("invalid literal", "3333 2222", "21098765") if it in report + page]


def test_log_lines_are_masked_also_under_the_jobs_own_handlers_and_with_a_wrong_format():
    for set_up in ("logging.basicConfig()", ""):
        write_job(f"""
            import logging
            {set_up}
            job = Job("cards", redact=["card"])
            job.input(lambda: [{{"id": "a"}}])

            @job.step
            def charge(row):
                logging.getLogger("mine").warning("Fetching for %s", row["id"])
                card = "5500" + "123456789012"
                logging.getLogger("mine").warning("Charging %s", card)
                logging.getLogger("mine").warning("Charged %d", card)
        """)
        said = hinny("run", "job.py").stderr
        assert_hidden({"log": said})
        assert "Fetching for a" in said and "Charging ***" in said and "Charged %d" in said


@pytest.mark.parametrize("answers", [False, True])
def test_a_groups_values_are_gathered_once_however_many_records_fail(answers, monkeypatch):
    gathered, values_in = [], Fields.values_in
    monkeypatch.setattr(Fields, "values_in", lambda *given: gathered.append(it := values_in(*given)) or it)
    # The command's log handler, which another test may have set up, gathers them for its own line.
    monkeypatch.setattr(logging.getLogger("hinny"), "disabled", True)

    def refuse(rows):
        if answers:
            return [ValueError(f"{rows[at - 1]['card']} came first") for at in range(len(rows))]
        raise ValueError(" ".join(row["card"] for row in rows))

    job = cards()
    job.aggregator(refuse, size=10_000)
    result = job.run({"card": f"5500{number:012}"} for number in range(10_000))
    assert sum(map(len, gathered)) == 10_000
    [message] = {each.errors[0].message for each in result.failures()}
    assert "***" in message and not any(map(str.isdigit, message))


# Searching


def found(*where):
    options = [word for each in where for word in ("--where", each)]
    lines = outputs.printed("records", "last", "--json", *options).splitlines()
    return [json.loads(line)["number"] for line in lines if line.startswith("{")]


def load(name, text, job):
    Path(name).write_text(text)
    job.run(files.read(name))


TABLE = """id,card,cvv,amount,memo
1,4111000011110001,701,5.50,first
2,4111000011110002,702,6.50,second
3,4111000011110003,703,7.50,one,too many
4,4111000011110004,704,8.50
4111000011110005,705,9.50,no id
6,4111000011110006,706,1.50,4111000011110006,more
7,4111000011110007,707,2.50,last
"""


def test_a_search_for_an_id_finds_the_row_that_could_not_be_parsed():
    load("in.csv", TABLE, Job("plain", max_failed_records=-1))
    assert [found(each) for each in ("id=3", "id=4", "cvv=704", "id=704", "id=1")] == [[3], [4], [4], [], [1]]
    assert found("id=3", "amount=7.50") == [3] and found("id=3", "amount=8.50") == []


def test_no_search_confirms_a_hidden_cell_of_such_a_row():
    load("in.csv", TABLE, cards())
    assert [found(each) for each in ("id=3", "id=6", "id=4", "amount=7.50")] == [[3], [6], [], []]
    guesses = [guess for number in range(1, 8) for guess in (f"411100001111000{number}", f"70{number}")]
    with open_home() as home, home.open_log(instances.find(home, "last")) as file:
        for field in ("", "id", "card", "cvv", "amount", "memo"):
            for guess in (*guesses, TABLE.splitlines()[3], "***"):
                assert not list(records.search(file, records.Query(where=[(field, guess)]))), (field, guess)


def test_nor_one_that_looks_like_its_neighbouring_column():
    load("in.csv", "id,pay\n1001,52000\n9500\n", Job("pay", redact=["pay"], max_failed_records=-1))
    assert found("id=9500") == []


class Payment:
    __slots__ = ("card",)

    def __init__(self, card):
        self.card = card


class Refund(Payment):
    __slots__ = ("reason",)


class NotedRefund(Payment):
    def __init__(self, card):
        self.card, self.note = card, "late"


class OpenPayment(pydantic.BaseModel, extra="allow"):
    id: int = 1


def row_of_sqlalchemy(card):
    with sqlalchemy.create_engine("sqlite://", poolclass=sqlalchemy.NullPool).connect() as connection:
        return connection.execute(sqlalchemy.text("SELECT 1 AS id, :card AS card"), {"card": card}).one()


@pytest.mark.parametrize(
    "make",
    [
        Refund,
        NotedRefund,
        row_of_sqlalchemy,
        lambda card: OpenPayment(card=card),
        lambda card: deque([{"card": card}]),
        lambda card: Namespace(card=card),
        lambda card: pandas.Series({"id": 1, "card": card}),
        lambda card: ElementTree.fromstring(f'<payment xmlns="urn:x"><card>{card}</card></payment>'),
    ],
)
def test_a_hidden_field_is_found_wherever_an_object_keeps_it(make):
    job = Job("j", redact=["card"], max_failed_records=-1)
    job.step(lambda _: int("4111000011110001 declined"))
    assert "4111" not in job.run([make("4111000011110001")]).errors[0].message
    assert "4111" not in outputs.printed("show", "last", "--record", "1")


def test_a_broken_line_of_json_is_found_by_its_open_fields_alone():
    broken = '{"id": 2, "cvv": "702", "memo": "41110002", "card": {"number": "41110002", "id": 9}'
    load("in.jsonl", f'{{"id": 1}}\n{broken}\n', cards())
    assert found("id=2") == [2]
    assert not any(map(found, ["cvv=702", "id=702", "number=41110002", "id=9", "memo=41110002"]))


# Mending


def change(path, **cells):
    with open(path, encoding="utf-8-sig", newline="") as file:
        rows = [row | cells for row in csv.DictReader(file)]
    with open(path, "w", newline="") as file:
        (writer := csv.DictWriter(file, list(rows[0]))).writeheader()
        writer.writerows(rows)
    with open_home() as home, mending.read_mended(home, instances.find(home, "last"), Path(path)) as mended:
        return list(mended)


def test_a_mended_file_comes_back_with_its_hidden_cells_untouched():
    job = cards()
    job.step(lambda row: int(row["id"]))
    row = {**ROWS[0], "memo": "by 4111-2222-3333-4444", "link": "sftp://ann:hunter2@x.test/", "rows": ROWS}
    job.run([row])
    assert_hidden({"file": outputs.of_commands([])["failures.csv"]})
    assert change("failures.csv", id="7") == [(1, {**row, "id": "7"})]


def test_the_mask_of_a_secret_that_the_retry_does_not_know_is_never_taken_for_a_value(monkeypatch):
    monkeypatch.setattr(secrets, "_known", ("s3cret-of-this-shell",))
    job = Job("j", max_failed_records=-1)
    job.step(lambda row: int(row["id"]))
    job.run([row := {"id": "a", "login": "s3cret-of-this-shell"}])
    outputs.printed("failures", "last", "--output", "failures.csv")
    assert change("failures.csv", id="7") == [(1, {**row, "id": "7"})]
    monkeypatch.setattr(secrets, "_known", ())
    with pytest.raises(UsageError, match="Download it again"):
        change("failures.csv", id="7")
