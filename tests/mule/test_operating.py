"""The command on Mule applications: crashes, retry, resume, worker processes and secrets."""

import os
import signal
import subprocess
import threading

import pytest

from tests.mule.apps import (
    DB,
    FAIL,
    aggregator,
    flow,
    job,
    log,
    payload,
    statement,
    step,
    transform,
    variable,
    when,
)
from tests.servers import wait_until
from tests.triggers.serving import health

INSERT = statement("bulk-insert", "INSERT INTO t (n) VALUES (:n)")
SECRET = "correct-horse-battery"


class Gate:
    """A service at which a run waits the first time, so that it can be killed just there."""

    def __init__(self, apps, web):
        self._apps, self._is_open = apps, threading.Event()
        self._server = web(lambda request: {"open": self._is_open.wait(30)})
        self.call = f'<http:request url="{self._server.url}" target="ignored" responseTimeout="60000"/>'

    def run_and_kill(self, ready=lambda: True, how=signal.SIGKILL):
        with subprocess.Popen(self._apps.command("run", "app", "--flow", "main")) as process:
            wait_until(lambda: self._server.requests and ready())
            process.send_signal(how)
            if how == signal.SIGKILL:
                process.wait()
            self._is_open.set()
        return process.returncode

    def run_and_stop(self):
        """Gives the id of the instance."""
        with subprocess.Popen(self._apps.command("run", "app")):
            wait_until(lambda: self._server.requests)
            name = health("j").latest.instance.id
            self._apps.hinny("stop", name, "--wait", "1s")
            self._is_open.set()
        return name


@pytest.fixture
def gate(apps, web):
    apps.sql("CREATE TABLE t (n INTEGER)")
    apps.file("in.csv", "n\n" + "".join(f"{n}\n" for n in range(1, 301)))
    return Gate(apps, web)


def stored(apps):
    return sorted(n for (n,) in apps.sql("SELECT n FROM t"))


def again(apps):
    code, results, _ = apps.hinny("run", "app", "--flow", "main")
    return code, [each["successful_records"] for each in results]


def test_a_run_killed_inside_an_aggregator_is_finished_and_nothing_is_written_twice(apps, gate):
    append = (
        '<file:write path="out.csv" mode="APPEND">'
        "<file:content>#[output csv header=false --- payload]</file:content></file:write>"
    )
    group = aggregator(
        INSERT.replace("config-ref", 'target="x" config-ref')
        + append
        + when("payload[0].n == '101'", gate.call),
        'size="50"',
    )
    before = (
        statement("delete", "DELETE FROM t")
        + '<file:read path="in.csv"/><file:move sourcePath="in.csv" targetPath="old"/>'
    )
    apps.write(DB + flow(before + job(step("a", group))))
    gate.run_and_kill()
    assert len(stored(apps)) == 150
    assert again(apps) == (0, [300])
    assert stored(apps) == list(map(int, (apps.folder / "out.csv").read_text().split())) == [*range(1, 301)]


def test_a_flow_killed_between_two_jobs_starts_only_the_second(apps, gate):
    read = '<file:read path="in.csv"/>'
    second = transform("payload map {n: -($.n as Number)}") + job(step("a", aggregator(INSERT)), name="k")
    apps.write(DB + flow(read + job(step("a", aggregator(INSERT))) + gate.call + read + second))
    gate.run_and_kill(lambda: stored(apps))
    assert again(apps) == (0, [300, 300])
    assert stored(apps) == [*range(-300, 0), *range(1, 301)]


def test_a_watermark_that_the_flow_stored_before_it_was_killed_is_taken_back(apps, gate):
    mark = '<os:retrieve key="m" target="m"><os:default-value>#[0]</os:default-value></os:retrieve>'
    mark += (
        payload("(1 to 5) filter ($ > vars.m) map {n: $}")
        + '<os:store key="m"><os:value>#[5]</os:value></os:store>'
    )
    apps.write(DB + flow(mark + gate.call + job(step("a", aggregator(INSERT)))))
    gate.run_and_kill()
    assert [again(apps), again(apps)] == [(0, [5]), (0, [0])]


def test_jobs_that_records_started_are_not_started_again(apps, gate):
    inner = flow(payload("[{n: payload}]") + job(step("in", aggregator(INSERT)), name="inner"), "inner")
    apps.write(
        DB
        + inner
        + flow(
            payload("1 to 4")
            + job(step("a", '<flow-ref name="inner" target="x"/>' + when("payload == 3", gate.call)))
        )
    )
    gate.run_and_kill()
    assert again(apps)[0] == 0 and stored(apps) == [1, 2, 3, 4]


def test_a_signal_interrupts_and_new_input_is_not_passed_over_in_silence(apps, gate):
    apps.write(
        DB
        + flow(
            '<file:read path="in.csv"/>'
            + job(step("a", gate.call + aggregator(INSERT)), more='maxConcurrency="1"')
        )
    )
    assert gate.run_and_kill(how=signal.SIGTERM) == 4
    apps.file("in.csv", "n\n301\n")
    code, _, said = apps.hinny("run", "app", "--flow", "main")
    assert code == 4 and "new input was not processed" in said
    assert again(apps) == (0, [1]) and stored(apps) == [*range(1, 302)]


def test_retry_and_workers_find_the_job_with_its_options_and_no_secret_is_stored(apps, home):
    apps.sql("CREATE TABLE t (n INTEGER)")
    apps.file("data/in.csv", "n\n1\n2\n3\n")
    check = when("vars.login.header != 'Key ${api.password}' or vars.own != '${api.password}'", FAIL)
    steps = (
        step("a", variable("own", "'${api.password}'")),
        step("b", check + when("payload.n == '${bad}'", FAIL) + aggregator(INSERT)),
    )
    xml = DB + flow(
        variable("login", "{header: 'Key ${api.password}'}")
        + log("#[vars.login]")
        + '<file:read path="D:/in.csv"/>'
        + job(*steps)
    )
    apps.write(xml)
    options = "-D", f"api.password={SECRET}", "-D", "bad=2", "--map-path", "D:=data"
    code, [result], said = apps.hinny("run", "app", *options, "--processes", 2)
    assert (code, result["failed_records"], stored(apps)) == (3, 1, [1, 3])
    assert SECRET not in said and "Key ***" in said
    code, _, said = apps.hinny("retry", "last")
    assert code == 2 and "HINNY_MULE_API_PASSWORD" in said
    apps.write(xml.replace("'${bad}'", "'-${bad}'"))
    assert apps.hinny("retry", "last", env={**os.environ, "HINNY_MULE_API_PASSWORD": SECRET})[0] == 0
    assert stored(apps) == [1, 2, 3]
    assert not any(SECRET.encode() in file.read_bytes() for file in home.rglob("*") if file.is_file())


def test_check_names_each_problem_and_the_flows_that_can_run(apps):
    apps.write(flow(log("fine")) + flow("\n<unheard-of/>", "other"))
    code, [report], _ = apps.hinny("check", "app")
    assert (code, report["runnable"], report["flows"]) == (2, False, {"main": True, "other": False})
    assert [(each["file"], each["line"]) for each in report["problems"]] == [("src/main/mule/app.xml", 2)]


WATCH = (
    '<file:listener directory="in" {}><scheduling-strategy><fixed-frequency/></scheduling-strategy>'
    "</file:listener>"
)


@pytest.mark.parametrize("source", ['<file:read path="in/a.csv"/>', WATCH.format('autoDelete="true"')])
def test_a_run_names_the_stopped_instance_of_its_input_and_starts_no_other(apps, gate, source):
    apps.file("in/a.csv", (apps.folder / "in.csv").read_text())
    steps = step("a", gate.call), step("b", aggregator(INSERT, 'size="1"'))
    apps.write(DB + flow(source + job(*steps, more='blockSize="1" maxConcurrency="1"')))
    name = gate.run_and_stop()
    code, [result], said = apps.hinny("run", "app")
    assert (code, result["instance_id"], result["status"]) == (4, name, "stopped")
    assert f"hinny resume {name}" in said and "no new file" not in said
    assert apps.hinny("resume", name)[0] == 0
    assert stored(apps) == list(range(1, 301))


@pytest.mark.parametrize(
    "more", ['autoDelete="true"', 'moveToDirectory="out" applyPostActionWhenFailed="false"']
)
def test_a_file_that_was_kept_since_it_failed_is_not_loaded_again_and_goes_after_a_retry(apps, more):
    apps.sql("CREATE TABLE t (n INTEGER)")
    file = apps.file("in/a.csv", "n\n1\n2\n")

    def write(check):
        insert = statement("insert", "INSERT INTO t VALUES (:n)", "{n: payload[0].n}")
        apps.write(DB + flow(WATCH.format(more) + job(step("a", check + insert), more="")))

    write(when("payload[0].n == '2'", FAIL))
    (_, [first], _), (code, [second], _) = apps.hinny("run", "app"), apps.hinny("run", "app")
    assert (code, second["instance_id"], stored(apps)) == (1, first["instance_id"], [1])
    write("")
    assert apps.hinny("retry", first["instance_id"])[0] == 0
    assert apps.hinny("run", "app")[:2] == (0, [])
    assert (stored(apps), file.exists()) == ([1, 2], False)
