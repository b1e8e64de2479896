"""Who is told what, and how often."""

import json
import random
import signal
from contextlib import suppress
from pathlib import Path

import pytest

from hinny import Job, JobFailed, Misconfigured, Stop, UsageError, Watermarked, testing
from hinny.connectors import http, mail
from hinny.operations import dismissing, notices, open_home
from tests.cli.command import GATED, hinny, one, write_job, write_ledger
from tests.cli.conftest import folder, start
from tests.servers import wait_until
from tests.store.conftest import any_home
from tests.triggers.serving import health, serving, statuses

__all__ = ["any_home", "folder", "start"]
pytestmark = pytest.mark.usefixtures("folder")

NOTIFY = """
@job.notify
def tell(notice):
    with open(Path(__file__).with_name("told"), "a") as file:
        file.write(f"{notice.needs_attention}\\n")
"""


@pytest.fixture(autouse=True)
def no_pauses(monkeypatch):
    monkeypatch.setattr(notices, "_LAST_PAUSES", (0, 0))


def told():
    return [each == "True" for each in Path("told").read_text().split()] if Path("told").exists() else []


def with_notify(more=""):
    Path("job.py").write_text(Path("job.py").read_text() + NOTIFY + more)


def dividing(*recipients, **options):
    job = Job("sums", max_failed_records=-1, **options)
    job.step(lambda n: 1 / n, name="divide")
    for each in recipients:
        job.notify(each)
    return job


def dismiss_all(job):
    with open_home() as home:
        dismissing.dismiss_all(home, job)


@pytest.mark.parametrize("ending", ["retry", "dismiss"])
def test_trouble_is_told_once_across_commands_and_so_is_its_end(any_home, ending):
    for name, amounts, code in [("a", ["1"], 0), ("b", ["x"], 3), ("c", ["2"], 0), ("d", ["y"], 3)]:
        write_ledger(amounts), with_notify()
        hinny("run", "job.py", "--instance-id", name, exits=code)
    Path("job.py").write_text(Path("job.py").read_text().replace('Decimal(tx["amount"])', "0"))
    hinny(ending, "b")
    assert told() == [True]
    hinny(ending, "d", cwd="..")
    assert told() == [True, False]


@pytest.mark.parametrize("ending", ["resume", "cancel"])
def test_an_interruption_is_told(start, ending):
    write_job(GATED), with_notify()
    process = start("run", "job.py")
    wait_until(Path("began-2").exists)
    process.send_signal(signal.SIGTERM)
    assert any("Finishing" in line for line in process.stderr)
    Path("open").touch()
    assert process.wait() == 4 and told() == [True]
    hinny(ending, "last")
    assert told() == [True, False]


@pytest.mark.parametrize("first", ["status --notify", "run"])
def test_a_run_that_was_killed_is_told_by_the_next_process_which_says_no_more_until_it_ends(start, first):
    write_job(GATED), with_notify()
    process = start("run", "job.py")
    wait_until(Path("began-2").exists)
    process.kill()
    process.wait()
    if first != "run":
        hinny(*first.split(), exits=1)
        assert told() == [True]
    Path("began-2").unlink()
    process = start("run", "job.py")
    wait_until(lambda: Path("began-2").exists() and told())
    hinny("status", "--notify")
    assert told() == [True]
    Path("open").touch()
    assert process.wait() == 0 and told() == [True, False]


def test_a_refusal_is_told():
    write_ledger(["1"]), with_notify()
    for _ in range(2):
        hinny("run", "job.py", "-p", "pth=tx.csv", exits=2)
    hinny("run", "job.py")
    assert told() == [True, False]


def test_two_replicas_and_a_restart_tell_of_failing_ticks_once(any_home, folder):
    write_job("""
        job = Job("sync")
        job.schedule(every=0.2)
        job.input(lambda: Watermarked(lambda since: [] if Path("mended").exists() else 1 / 0, "id"))
    """)
    with_notify()
    with serving(folder, "job.py") as first, serving(folder, "job.py") as second:
        first.until(lambda: "stands by" in first.log + second.log and statuses().count("failed") > 12)
        first.stop(), second.stop()
    with serving(folder, "job.py") as first, serving(folder, "job.py"):
        failed = statuses().count("failed")
        first.until(lambda: statuses().count("failed") > failed + 12)
        assert told() == [True]
        Path("mended").touch()
        first.until(lambda: len(told()) > 1)
        first.stop()
    assert told() == [True, False]


@pytest.mark.parametrize("seed", range(3))
def test_whatever_happens_notices_alternate_and_the_last_one_is_true(seed):
    def work(n):
        if n in ("stop", "broken"):
            raise Stop if n == "stop" else Misconfigured("There is no table.")
        return 1 / n

    dice, heard, is_down = random.Random(seed), [], []

    def recipient(notice):
        if is_down:
            raise OSError("The pager is down.")
        heard.append(notice.needs_attention)

    job = Job("sums", max_failed_records=-1)
    job.step(work)
    job.notify(recipient)
    for turn in range(25):
        is_down[:] = [True] * (dice.random() < 0.3)
        if turn and dice.random() < 0.5:
            dismiss_all("sums")
        records, params = [dice.choice([1, 1, 1, 0, "stop", "broken"])], {"turn": turn}
        with suppress(JobFailed, UsageError):
            job.run(records, params=params) if turn % 2 else job.submit(records, params=params).wait()
        assert heard == [not place % 2 for place in range(len(heard))]
        assert is_down or bool(heard and heard[-1]) == health("sums").needs_attention
    assert len(heard) > 2


def test_a_notice_that_fails_is_tried_again_and_fails_neither_the_job_nor_the_other_recipients(web):
    statuses, heard = [500, 429, 500, 500], []
    hook = web(lambda _: (statuses.pop(), b"no", {"Retry-After": 200}) if statuses else (200, b"ok"))
    job = dividing(
        http.webhook(f"{hook.url}/services/T0/B0/the-secret-part"), lambda _: exit(1), heard.append
    )
    assert job.run([0]).failed_records == 1 and len(heard) == 1
    error = one("status", exits=1)["notice_error"]
    assert "webhook" in error and "the-secret-part" not in error
    dismiss_all("sums")
    job.run([1])
    assert [each.json["needs_attention"] for each in hook.requests[4:]] == [True, False]
    assert [each.needs_attention for each in heard] == [True, False]


def test_a_webhook_gets_text_in_which_a_records_markup_stays_text(web):
    def refuse(text):
        raise ValueError(text)

    hook = web(lambda _: (200, b"ok"))
    job = Job("sums", max_failed_records=-1)
    job.step(refuse)
    job.notify(to=http.webhook(hook.url))
    result = job.run(["<!channel> & co \ud83d"])
    [request] = hook.requests
    text = request.json["text"]
    assert text.startswith("sums needs attention") and result.instance_id in text
    assert "&lt;!channel&gt; &amp; co" in text and request.headers["Content-Type"] == "application/json"


@pytest.mark.parametrize(("to", "recipient"), [("ops@example.test",) * 2, (None, "jobs@example.test")])
def test_a_mailer_writes_to_its_recipients_or_else_to_its_sender(smtp, to, recipient):
    job = dividing()
    job.notify(mail.Mailer(smtp.url, sender="Jobs <jobs@example.test>"), to=to)
    job.run([0])
    [message] = smtp.messages
    assert (smtp.envelopes[0].rcpt_tos, message["Subject"]) == ([recipient], "sums needs attention")
    assert "division by zero" in message.get_content()


def test_a_job_that_hides_fields_tells_kinds_and_counts_but_no_message():
    def charge(row):
        if row["stops"]:
            raise Stop(f"Unusual {row['card'][::-1]}")
        raise ValueError(f"Unusual {row['card'][::-1]}")

    def unreadable(error):
        raise error("Unusual 87654321")
        yield

    heard, job = [], Job("cards", max_failed_records=-1, redact=["card"])
    job.step(charge)
    job.notify(heard.append)
    rows = [[{"card": "12345678", "stops": stops}] * 2 for stops in (False, True)]
    for turn, records in enumerate([*rows, unreadable(ValueError), unreadable(UsageError)]):
        with suppress(JobFailed, UsageError):
            job.run(records, params={"turn": turn})
        dismiss_all("cards")
    assert [each.needs_attention for each in heard].count(True) == 4
    assert "2 ValueError at charge" in heard[0].text
    assert "Unusual" not in json.dumps([vars(each) for each in heard])


def test_a_heartbeat_follows_each_good_run_and_empty_poll_and_no_other(web):
    answers = [503]
    monitor, rows = web(lambda _: (answers.pop() if answers else 200, b"")), []
    job = dividing(http.heartbeat(f"{monitor.url}/ping"))
    job.input(lambda: Watermarked(lambda since: rows, "id"))
    job.run([1]), job.run([0]), job.submit([1]).wait(), job.run(), job.run([1], trial=True)
    assert [(each.method, each.path) for each in monitor.requests] == [("GET", "/ping")] * 4


def test_under_serve_a_heartbeat_follows_a_tick(web, folder):
    monitor = web(lambda _: (200, b""))
    write_job(f"""
        from hinny.connectors import http
        job = Job("j")
        job.input(lambda: [1])
        job.schedule(every="1h")
        job.notify(http.heartbeat({monitor.url!r}))
    """)
    with serving(folder, "job.py") as server:
        server.until(lambda: monitor.requests)
        server.stop()
    assert len(monitor.requests) == 1


def test_nobody_is_told_of_a_trial_or_a_test_not_even_by_a_job_that_a_step_runs():
    heard, outer = [], Job("outer")
    job = dividing(heard.append)
    outer.step(lambda n: job.run([n]) and None)
    job.run([0], trial=True), job.submit([0], limit=1).wait(), testing.run(job, [0]), testing.run(outer, [0])
    outer.run([0], trial=True)
    assert heard == []
    outer.run([0])
    assert len(heard) == 1


def test_an_async_function_is_awaited():
    async def tell(notice):
        heard.append(str(notice))

    heard = []
    dividing(tell).run([0])
    assert "needs attention" in heard[0]


@pytest.mark.parametrize(
    ("declare", "cause"),
    [
        (lambda job: job.notify("https://hooks.example/a"), r"http\.webhook"),
        (lambda job: job.notify(lambda: None), "one parameter, the Notice"),
        (lambda job: job.notify(print, to="ops@example.test"), "a mailer with to="),
        (lambda job: job.notify(http.webhook(None)), "Give the URL"),
        (lambda job: job.notify(http.heartbeat("monitor.example")), "not an http"),
        (lambda job: job.notify(mail.Mailer("smtp://127.0.0.1"), to="ops@example.test"), "sender="),
    ],
)
def test_a_wrong_recipient_is_refused_where_it_is_declared(declare, cause):
    with pytest.raises(UsageError, match=cause):
        declare(Job("wrong"))
