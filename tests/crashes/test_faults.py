import resource
import shutil
import signal
import subprocess
import sys
from contextlib import suppress

import pytest

from tests.crashes.place import KILLED, Place
from tests.servers import wait_until

TX = "CREATE TABLE tx (n INTEGER)"
STORE = 'job.aggregator(sql.insert("sqlite:///target.db", "tx"))\n'


def failures(place):
    return [(record.number, record.errors[0].type) for record in place.result().failures()]


def test_a_kill_during_loading_leaves_nothing_half_read(tmp_path):
    job = """
job = Job("j")

@job.input
def rows():
    for n in range(3000):
        if n == 2000 and not exists("again"):
            time.sleep(1.2)
        if n == 2500 and not exists("again"):
            die()
        yield {"n": n}
"""
    place = Place(tmp_path, job + STORE, TX)
    assert place.run() == KILLED
    assert (place.result().status, place.result().loaded_records) == ("interrupted", 0)
    place.touch("again")
    assert place.run() == 0
    assert place.rows("SELECT n FROM tx") == [(n,) for n in range(3000)]


def test_a_kill_during_on_complete_runs_only_it_again(tmp_path):
    job = """
    job = Job("j")
    job.input(lambda: range(3))
    job.step(lambda n: note("calls", n))

    @job.on_complete
    def report(result):
        note("reports", result.status)
        exists("again") or die()
    """
    place = Place(tmp_path, job)
    assert place.run() == KILLED
    place.touch("again")
    assert place.run() == 0
    assert (place.notes("calls"), place.notes("reports")) == (["0", "1", "2"], ["completed"] * 2)


@pytest.mark.parametrize(
    ("definition", "unknown"),
    [
        ("job.step(send, at_most_once=True)", [4]),
        ("job.aggregator(lambda group: [send(n) for n in group], size=3, at_most_once=True)", [4, 5, 6]),
        (
            "job.aggregator(lambda group: [send(n) for n in group], streaming=True, at_most_once=True)",
            range(1, 9),
        ),
    ],
)
def test_an_at_most_once_call_that_is_killed_is_not_made_again(definition, unknown, tmp_path):
    job = f"""
    job = Job("j", max_failed_records=-1)
    job.input(lambda: range(1, 9))

    def send(n):
        note("sent", n)
        n == 4 and die()

    {definition}
    """
    place = Place(tmp_path, job)
    assert (place.run(), place.run()) == (KILLED, 3)
    assert place.notes("sent") == [str(n) for n in range(1, 9) if n <= 4 or n not in unknown]
    assert failures(place) == [(n, "OutcomeUnknown") for n in unknown]


@pytest.mark.parametrize(
    ("records", "fatal", "definition"),
    [
        (20, 7, "job.step(work)"),
        (20, 7, "job.step(work, concurrency=8)"),
        (20, 7, "job.step(print, accept=work)"),
        (20, 7, "job.aggregator(lambda group: [work(row) for row in group], size=10)"),
        (30_000, 20_007, "job.step(work)"),
    ],
)
def test_the_record_that_kills_its_process_is_failed_alone_within_six_restarts(
    records, fatal, definition, tmp_path
):
    job = f"""
job = Job("j", max_failed_records=-1)
job.input(lambda: ({{"n": n}} for n in range(1, {records + 1})))

def work(row):
    if row["n"] == {fatal}:
        os._exit(70)

job.step(lambda row: None)
{definition}
"""
    place = Place(tmp_path, job + STORE, TX)
    assert any(place.run() == 3 for _ in range(7))
    assert failures(place) == [(fatal, "ProcessDied")]
    assert place.rows("SELECT n FROM tx") == [(n,) for n in range(1, records + 1) if n != fatal]


SLOW = """
strategy = os.environ.get("STRATEGY", "ordered_sequential")
job = Job("j", block_size=5, max_concurrency=1, scheduling_strategy=strategy)

@job.input
def rows(first: int = 0):
    return range(first, first + 20)

@job.step
def work(n):
    note("begun", n)
    if n % 100 == 7:
        exists("die") and die()
        wait_for("go on")
    note("done", n)
"""


def test_of_two_processes_that_resume_one_instance_only_one_works(tmp_path):
    place = Place(tmp_path, SLOW)
    place.touch("die")
    assert place.run() == KILLED
    for name in ("die", "begun"):
        (tmp_path / name).unlink()
    processes = [place.start("resume", "last"), place.start("resume", "last")]
    wait_until(lambda: any(process.poll() for process in processes))
    place.touch("go on")
    outputs = [process.communicate()[0] for process in processes]
    assert sorted(process.returncode for process in processes) == [0, 2]
    assert any("running in another process" in output for output in outputs)
    assert len(set(place.notes("begun"))) == len(place.notes("begun")) >= 13


@pytest.mark.parametrize("strategy", ["ordered_sequential", "round_robin"])
def test_the_scheduling_strategy_holds_across_processes(strategy, tmp_path, monkeypatch):
    monkeypatch.setenv("STRATEGY", strategy)
    place = Place(tmp_path, SLOW)
    with place.start("run", "job.py") as first:
        wait_until(lambda: "7" in place.notes("begun"))
        with place.start("run", "job.py", "-p", "first=100") as second:
            if strategy == "round_robin":
                wait_until(lambda: "107" in place.notes("begun"))
            else:
                wait_until(lambda: "waits" in (place.results()[-1].reason or ""))
                assert "100" not in place.notes("begun")
                # An instance whose process is gone holds up nobody.
                first.kill()
                wait_until(lambda: "107" in place.notes("begun"))
            place.touch("go on")
            assert second.wait() == 0
        first.wait()


def test_a_step_may_run_its_own_job_as_a_command(tmp_path):
    job = """
    import subprocess
    job = Job("j")
    job.input(lambda depth=1: [depth])

    @job.step
    def recurse(depth):
        if depth:
            subprocess.run([sys.executable, "-m", "hinny", "run", "job.py", "-p", "depth=0"], check=True)
    """
    assert Place(tmp_path, job).run() == 0


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_lets_the_call_finish_and_saves(number, tmp_path):
    place = Place(tmp_path, SLOW)
    with place.start("run", "job.py", preexec_fn=lambda: signal.signal(number, signal.SIG_DFL)) as process:
        wait_until(lambda: "7" in place.notes("begun"))
        process.send_signal(number)
        wait_until(lambda: "second signal" in process.stdout.readline())
        place.touch("go on")
        assert "hinny resume" in process.stdout.read()
    assert (process.returncode, place.result().successful_records) == (4, 8)
    assert place.run() == 0
    assert place.notes("done") == [str(n) for n in range(20)]


def test_a_second_signal_exits_at_once(tmp_path):
    place = Place(tmp_path, SLOW)
    with place.start("run", "job.py") as process:
        wait_until(lambda: "7" in place.notes("begun"))
        process.terminate()
        wait_until(lambda: "second signal" in process.stdout.readline())
        process.terminate()
    assert (process.returncode, place.result().status) == (4, "interrupted")


@pytest.mark.parametrize("room", [200_000, 900_000], ids=["while loading", "while processing"])
def test_when_the_disk_fills_it_says_so_and_nothing_is_lost(room, tmp_path):
    job = """
job = Job("j")
job.input(lambda: ({"n": n, "text": str(7**n % 10**60)} for n in range(5000)))
job.step(lambda row: {**row, "text": os.urandom(200)})
job.aggregator(lambda rows: [{"n": row["n"]} for row in rows], size=100)
"""
    place = Place(tmp_path, job + STORE, TX)
    assert place.run(preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))) == 4
    assert "disk is full" in place.output and "Traceback" not in place.output
    assert place.result().loaded_records == (0 if room < 500_000 else 5000)
    assert place.run() == 0
    assert place.rows("SELECT n FROM tx") == [(n,) for n in range(5000)]


@pytest.mark.parametrize(
    "definition",
    [
        "job.step(lambda row: None); job.aggregator(lambda rows: None, size=200)",
        "job.step(lambda row: 1 / 0); job.aggregator(lambda _: None, size=200, accept_policy='all')",
        # Both runs fill a group, whose memory does grow with its size.
        "job.aggregator(lambda rows: None, size=500, accept=lambda row: row['n'] % 100 == 0); job.step(len)",
        "job.aggregator(lambda rows: None, size=5000); job.step(len)",
        "job.aggregator(lambda rows: any(not row for row in rows) or None, streaming=True); job.step(len)",
    ],
    ids=["all good", "all bad", "sparse groups", "large groups", "streaming"],
)
@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_memory_does_not_grow_with_the_input(definition, tmp_path):
    # Not getrusage, whose peak starts at that of the process which ran the command.
    job = f"""
    job = Job("j", max_failed_records=-1)
    job.input(lambda count=0: ({{"n": n, "text": f"{{n:080}}"}} for n in range(count)))
    {definition}
    job.on_complete(lambda _: note("peaks", open("/proc/self/status").read().split("VmHWM:")[1].split()[0]))
    """
    place = Place(tmp_path, job)
    # Both are long enough for blocks to grow.
    for count in (150_000, 750_000):
        assert place.run("-p", f"count={count}") in (0, 3)
    peaks = [int(kilobytes) / 1000 for kilobytes in place.notes("peaks")]
    assert peaks[1] < peaks[0] + 20


@pytest.mark.parametrize("kind", ["def", "async def"])
def test_at_most_once_holds_with_many_calls_in_flight(kind, tmp_path):
    job = f"""
    job = Job("j", max_failed_records=-1)
    job.input(lambda: range(1, 301))

    @job.step(at_most_once=True, concurrency=8)
    {kind} send(n):
        note("sent", n)
        n == 150 and die()
    """
    place = Place(tmp_path, job)
    assert (place.run(), place.run()) == (KILLED, 3)
    sent, unknown = list(map(int, place.notes("sent"))), dict(failures(place))
    assert len(set(sent)) == len(sent) and {*sent, *unknown} == set(range(1, 301))
    assert 150 in unknown and len(unknown) <= 8 and set(unknown.values()) == {"OutcomeUnknown"}


def test_on_a_full_disk_an_operator_can_list_cancel_and_purge(tmp_path):
    (disk := tmp_path / "disk").mkdir()
    if subprocess.run(
        ["mount", "-t", "tmpfs", "-o", "size=8m", "none", disk], capture_output=True
    ).returncode:
        pytest.skip("it needs the right to mount a small file system")
    try:
        job = """
        job = Job("j")
        job.input(lambda: (os.urandom(1000) for _ in range(3000)))
        job.step(lambda data: os.urandom(3000))
        """
        place = Place(tmp_path / "place", job)
        place.home = str(disk / "home")
        assert place.run() == 4 and "disk is full" in place.output
        with suppress(OSError):
            (disk / "the rest").write_bytes(bytes(9_000_000))
        for command in (["list"], ["cancel", "last"], ["purge", "last", "--force"]):
            assert place.hinny(*command) == 0, place.output
        assert shutil.disk_usage(disk).free > 4_000_000
    finally:
        subprocess.run(["umount", disk], check=True)
