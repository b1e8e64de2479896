"""Under `hinny serve`, each row arrives once and whole, whatever senders, operators and clocks do."""

import csv
import gzip
import os
import re
import shlex
import shutil
import time
from pathlib import Path

import pytest

from hinny import Job, Sink
from hinny.connectors import files
from hinny.triggers import uploads
from tests.cli.conftest import folder
from tests.triggers.serving import (
    Clock,
    hinny,
    problems,
    results,
    serving,
    statuses,
    step,
    trigger_of,
    write_job,
)

__all__ = ["folder"]
ROWS = "id,amount\n1,10.50\n2,20.75\n3,30.25\n"
WHOLE = ["10.50", "20.75", "30.25"]
IN_A_LINE, AFTER_A_LINE = ROWS.index(".75"), ROWS.index("3,30")


@pytest.fixture(autouse=True)
def inbox(folder):
    os.mkdir("in")


class Amounts(Sink):
    adds = True

    def __init__(self):
        self.written = []

    def write(self, payloads, records):
        self.written += [each["amount"] for each in payloads]


def watching(url="in", **options):
    job = Job("drops")
    job.watch(url, **{"archive": "done", "errors": "bad", **options})
    return job, job.aggregator(Amounts()).written


def wait(trigger, seconds):
    for _ in range(6):
        step(trigger, seconds / 5)


# An upload that stalls


@pytest.mark.parametrize("cut", [0, 4, IN_A_LINE, AFTER_A_LINE])
def test_a_file_that_its_sender_still_has_open_waits_however_long(cut):
    job, written = watching()
    trigger = trigger_of(job, Clock())
    with open("in/tx.csv", "w") as upload:
        upload.write(ROWS[:cut]), upload.flush()
        wait(trigger, 86400)
        upload.write(ROWS[cut:])
    wait(trigger, 60)
    assert written == WHOLE and Path("done/tx.csv").read_text() == ROWS and problems("drops") == []


@pytest.mark.parametrize("cut", [0, 4, IN_A_LINE])
@pytest.mark.parametrize("is_remote", [False, True])
def test_a_file_that_ends_within_a_line_waits_for_the_rest(request, folder, cut, is_remote):
    job, written = watching(request.getfixturevalue("sftp_server").url(folder / "in") if is_remote else "in")
    trigger = trigger_of(job, Clock())
    Path("in/tx.csv").write_text(ROWS[:cut])
    wait(trigger, 30 * 86400 if cut else 140)
    assert not results()
    with open("in/tx.csv", "a") as upload:
        upload.write(ROWS[cut:])
    wait(trigger, 60)
    trigger.close()
    assert written == WHOLE and os.listdir("done") == ["tx.csv"]


@pytest.mark.parametrize("is_whole", [False, True])
@pytest.mark.parametrize(
    ("name", "size", "options"),
    [
        ("tx.csv", 32760, {}),
        ("tx.001", 32760, {"format": "csv"}),
        ("tx.001", 32760, {"format": ".csv"}),
        ("tx.csv", 32768, {"last_line_break": False}),
    ],
)
def test_a_file_whose_last_line_may_be_cut_stays_until_it_has_an_end(name, size, options, is_whole):
    job, written = watching(**options)
    trigger, text = trigger_of(job, Clock()), "id,amount\n" + "1,10.50\n" * 5000
    Path("in", name).write_text(text[:size])
    wait(trigger, 30 * 86400)
    [(_, words)] = problems("drops")
    assert written == [] and "add a line break" in words
    Path("in", name).write_text(text[:size] + "\n" if is_whole else text)
    wait(trigger, 60)
    assert written == (["10.50"] * (size // 8 - 2) + ["10.5"] if is_whole else ["10.50"] * 5000)
    assert problems("drops") == []


@pytest.mark.parametrize("name", ["tx.001", "TX", "tx.json.sent", "tx.dat"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "utf-16-be"])
def test_a_cut_line_stays_whatever_the_file_is_called_and_whoever_reads_it(name, encoding):
    job, written = watching()
    job.input(lambda path: csv.DictReader(Path(path).read_text(encoding).splitlines()))
    trigger = trigger_of(job, Clock())
    Path("in", name).write_text(ROWS[:IN_A_LINE], encoding)
    wait(trigger, 86400)
    assert written == [] and len(problems("drops")) == 1
    Path("in", name).write_text(ROWS, encoding)
    wait(trigger, 60)
    assert written == WHOLE and problems("drops") == []


@pytest.mark.parametrize("stray", ["\0", "\x07", "\x18\x19"])
def test_a_stray_control_character_does_not_hide_a_cut_line(stray):
    job, written = watching()
    job.input(lambda path: csv.DictReader(Path(path).read_text().splitlines()))
    Path("in/tx.dat").write_text(f"name,amount\nAda{stray},10.50\n" + "Cy,10.50\n" * 30 + "Bo,20")
    wait(trigger_of(job, Clock()), 86400)
    assert written == [] and len(problems("drops")) == 1


@pytest.mark.parametrize(
    "content",
    [b'[{"a": 1}]', b'\xef\xbb\xbf {"a": 1}', "<a/>".encode("utf-16"), b"\x8c\x0d\x04\x09\x03\x02\xe1"],
)
def test_a_file_of_an_unknown_name_that_is_not_made_of_lines_is_loaded_once_it_has_settled(content):
    job, written = watching()
    job.input(lambda path: [{"amount": Path(path).read_bytes()}])
    Path("in/tx.001").write_bytes(content)
    wait(trigger_of(job, Clock()), 30)
    assert written == [content]


def test_a_file_that_is_mended_where_it_was_put_away_stays_there():
    job, _ = watching()
    trigger = trigger_of(job, Clock())
    for path, text in (("in/tx.csv", ROWS + "4,5,6\n"), ("bad/tx.csv", ROWS + "4,5.6000\n")):
        Path(path).write_text(text)
        wait(trigger, 60)
    assert statuses() == ["failed"] and os.listdir("bad") == ["tx.csv"]


@pytest.mark.parametrize(
    ("name", "content", "options"),
    [
        ("tx.csv", ROWS.strip().encode(), {"last_line_break": False}),
        ("tx.csv", ROWS.strip().encode(), {"done": ".done"}),
        ("tx.csv.gz", gzip.compress(ROWS.strip().encode(), mtime=0), {"format": "csv"}),
        ("tx.jsonl", "\n".join(f'{{"amount": "{each}"}}' for each in WHOLE).encode(), {}),
    ],
    ids=["said", "marker", "gzip", "jsonl"],
)
def test_a_file_without_a_last_line_break_is_loaded_if_something_else_shows_its_end(name, content, options):
    job, written = watching(**options)
    Path("in", name).write_bytes(content)
    if "done" in options:
        Path("in/tx.done").touch()
    wait(trigger_of(job, Clock()), 300)
    assert written == WHOLE and problems("drops") == []


@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize("archive", ["done", None])
def test_an_upload_that_goes_on_after_it_was_loaded_has_only_its_rest_loaded(monkeypatch, archive, restarts):
    # As for a sender on another machine, or one that runs as another user.
    monkeypatch.setattr(uploads, "is_open_for_writing", lambda _: False)
    job, written = watching(archive=archive)
    trigger = trigger_of(job, clock := Clock())
    with open("in/tx.csv", "w") as upload:
        upload.write(ROWS[:AFTER_A_LINE]), upload.flush()
        wait(trigger, 60)
        assert written == WHOLE[:2]
        upload.write(ROWS[AFTER_A_LINE:])
    wait(trigger_of(job, clock) if restarts else trigger, 60)
    assert written == WHOLE and Path(archive or "in", "tx.csv").read_text() == ROWS
    assert problems("drops") == []


@pytest.mark.parametrize("also", ["nothing", "adds", "adds, and only failures are replaced"])
def test_the_rest_of_an_upload_never_replaces_its_start(also):
    job = Job("drops")
    job.watch("in", archive="done", errors="bad")
    policy = "only_failures" if "failures" in also else "no_failures"
    job.aggregator(files.write("all.csv", if_exists="replace"), accept_policy=policy)
    written = job.aggregator(Amounts()).written if "adds" in also else []
    trigger = trigger_of(job, Clock())
    Path("in/tx.csv").write_text(ROWS[:AFTER_A_LINE])
    wait(trigger, 60)
    with open("done/tx.csv", "a") as upload:
        upload.write(ROWS[AFTER_A_LINE:])
    wait(trigger, 60)
    if also == "adds":
        [(_, words)] = problems("drops")
        assert "was loaded up to record 2." in words and os.listdir("bad") == ["tx.csv"]
        assert written == WHOLE[:2] and "10.50" in Path("all.csv").read_text()
    else:
        assert problems("drops") == []
        assert written == WHOLE if "adds" in also else Path("all.csv").read_text("utf-8-sig") == ROWS


def test_a_line_that_was_said_to_need_no_end_and_goes_on_is_loaded_whole_and_needs_attention(monkeypatch):
    monkeypatch.setattr(uploads, "is_open_for_writing", lambda _: False)
    job, written = watching(last_line_break=False)
    trigger = trigger_of(job, Clock())
    with open("in/tx.csv", "w") as upload:
        upload.write(ROWS[:IN_A_LINE]), upload.flush()
        wait(trigger, 3000)
        upload.write(ROWS[IN_A_LINE:])
    wait(trigger, 60)
    [(kind, words)] = problems("drops")
    assert written == ["10.50", "20", "20.75", "30.25"] and kind == "cut" and "as record 2 of" in words


def test_a_new_file_under_the_name_of_one_that_was_just_archived_is_loaded_from_its_start():
    job, written = watching()
    trigger = trigger_of(job, Clock())
    for text in (ROWS[:AFTER_A_LINE], ROWS.replace("0.", "1.")):
        Path("in/tx.csv").write_text(text)
        wait(trigger, 60)
    assert written == ["10.50", "20.75", "11.50", "21.75", "31.25"]


# A file that comes again

LEDGER = """
    from decimal import Decimal

    class Ledger(Sink):
        adds = True

        def write(self, payloads, records):
            with open("ledger", "a") as file:
                file.writelines(f"{each['id']}\\n" for each in payloads)

    job = Job("drops", block_size=10, max_concurrency=1)
    job.watch("in", archive="done", errors="bad", settle=0, every=0.05)

    @job.step
    def parse(row):
        while row["amount"] == "x" and not Path("ledger").exists():
            time.sleep(0.01)
        return {**row, "amount": Decimal(row["amount"])}

    job.aggregator(Ledger(), size=10)
"""


def drop(server, name, text):
    Path("next").write_text(text)
    os.rename("next", f"in/{name}")
    server.until(lambda: not os.listdir("in"))


def amounts(bad=None):
    return "id,amount\n" + "".join(f"{n},{'x' if n == bad else n}\n" for n in range(100))


def ledger():
    return sorted(map(int, Path("ledger").read_text().split()))


@pytest.mark.parametrize("name", ["tx.csv", "tx (copy).csv"])
def test_the_same_bytes_again_go_to_errors_double_no_row_and_need_attention(folder, name):
    write_job(folder, LEDGER)
    with serving(folder, "job.py") as server:
        drop(server, "tx.csv", amounts())
        drop(server, name, amounts())
        drop(server, "other.csv", "id,amount\n100,1\n")
    assert ledger() == list(range(101)) and os.listdir("bad") == [name]
    [(_, words)] = problems("drops")
    assert f"The file {name} failed" in words and "same content" in words


@pytest.mark.parametrize("is_mended", [True, False])
def test_a_file_that_is_put_back_from_errors_is_refused_and_the_advice_leaves_each_row_once(
    folder, is_mended
):
    write_job(folder, LEDGER)
    with serving(folder, "job.py") as server:
        drop(server, "tx.csv", amounts(bad=80))
        assert statuses() == ["failed"] and 0 < len(ledger()) < 100
        os.remove("bad/tx.csv")
        drop(server, "tx.csv", amounts(bad=None if is_mended else 80))
        if not is_mended:
            write_job(folder, LEDGER.replace('Decimal(row["amount"])', "0"))
        status = hinny("status").stdout
        followed = hinny(*shlex.split(re.search(r"run `hinny (retry .*?)`", status)[1]))
        assert followed.returncode == 0, status + followed.stderr
    assert ledger() == list(range(100))
    assert hinny("dismiss", "last").returncode == 0 and problems("drops") == []


def test_a_copy_of_a_file_whose_instance_was_killed_doubles_no_row(folder):
    gate = 'job.step(lambda row: time.sleep(600 * (row["id"] == "55" and not Path("open").exists())))'
    write_job(folder, LEDGER.replace("job.aggregator", f"{gate}\n    job.aggregator"))
    Path("in/tx.csv").write_text(amounts())
    with serving(folder, "job.py") as server:
        server.until(lambda: results() and results()[0].successful_records == 50)
    Path("open").touch()
    shutil.copy("in/tx.csv", "in/tx-again.csv")
    with serving(folder, "job.py") as server:
        server.until(lambda: not os.listdir("in"))
    assert ledger() == list(range(100)) and (os.listdir("done"), os.listdir("bad")) == (
        ["tx.csv"],
        ["tx-again.csv"],
    )


# Old never overwrites new

PRICES = """
    class Upsert(Sink):
        target, keys_of = "the prices", staticmethod(lambda row: [[row["sku"]]])

        def write(self, payloads, records):
            for row in payloads:
                Path(row["sku"]).write_text(row["day"])

    job = Job("prices", block_size=1, max_concurrency=1, max_failed_records=-1)
    job.watch("in", archive="done", settle=0, every=0.05)

    @job.step
    def check(row):
        if row["sku"] == "b" and row["day"] == "monday" and not Path("open").exists():
            Path("reached").touch()
            FAULT

    job.aggregator(Upsert(), size=1)
    job.aggregator(files.write("prices.csv", if_exists="replace"))
"""


@pytest.mark.parametrize("fault", ["time.sleep(600)", "raise Misconfigured('No.')", "raise ValueError"])
def test_mondays_file_is_finished_late_and_tuesdays_rows_and_output_stay(folder, fault):
    write_job(folder, PRICES.replace("FAULT", fault))
    Path("in/monday.csv").write_text("sku,day\na,monday\nb,monday\nc,monday\n")
    with serving(folder, "job.py") as server:
        server.until(Path("reached").exists if "sleep" in fault else "Ended as")
    Path("in/tuesday.csv").write_text("sku,day\na,tuesday\nb,tuesday\n")
    if "sleep" in fault:
        Path("open").touch()
    with serving(folder, "job.py") as server:
        if "Misconfigured" in fault:
            server.until(lambda: statuses() == ["interrupted", "queued"] and "Ended as" in server.log)
            Path("open").touch()
            hinny("resume", results()[0].instance_id)
        server.until(lambda: not os.listdir("in"))
    if "ValueError" in fault:
        Path("open").touch()
        hinny("retry", results()[0].instance_id)
    assert statuses() == ["completed"] * 2
    assert [Path(sku).read_text() for sku in "abc"] == ["tuesday", "tuesday", "monday"]
    assert Path("prices.csv").read_text().split() == ["sku,day", "a,tuesday", "b,tuesday"]


# The clock

SET_CLOCK = """
    real = time.time
    time.time = lambda: real() + float(Path("offset").read_text())
    job = Job("ticks", keep="1d")
    job.input(lambda: [1])
"""


def set_clock(offset):
    Path("next").write_text(str(offset))
    os.replace("next", "offset")


@pytest.mark.parametrize("when", ["every=0.3", 'cron="* * * * * ?"', "every=0.3, catch_up=True"])
def test_ticks_go_on_when_the_clock_is_set_back_and_it_says_so(folder, when):
    write_job(folder, f"{SET_CLOCK}    job.schedule({when})")
    set_clock(0)
    with serving(folder, "job.py") as server:
        server.until("Ended as completed")
        set_clock(-3600)
        server.until(lambda: sum(each.started_at < time.time() - 3000 for each in results() if each.ok) > 1)
        assert "The clock was set back" in server.log


def test_a_clock_that_jumps_a_year_ahead_purges_nothing_and_ticks_go_on_when_it_is_put_right(folder):
    write_job(folder, f"{SET_CLOCK}    job.schedule(every=0.3)")
    set_clock(0)
    with serving(folder, "job.py") as server:
        for offset in (0, 365 * 86400, 0):
            set_clock(offset)
            ticks = statuses().count("completed")
            server.until(lambda ticks=ticks: statuses().count("completed") > ticks + 2)
        server.stop()
    assert [len(list(each.records())) for each in results() if each.ok] == [1] * statuses().count("completed")
