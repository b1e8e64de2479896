"""The console and `show --record` on a big home, and what an open page costs a running job."""

import logging
import os
import shutil
import statistics
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path

import urllib3
from playwright.sync_api import sync_playwright

from benchmarks.harness import HINNY, measure, report
from benchmarks.nightly import runs, work
from hinny import Job, engine

ONLY_LOOPBACK = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--no-proxy-server"]
BIG_JOB = """
from benchmarks.nightly.work import validate
from hinny import Job
from hinny.connectors import files

job = Job("big", max_failed_records=-1)
job.input(lambda: files.read("part-*.csv"))
job.step(validate)
job.aggregator(lambda txs: None, name="store", size=200)
job.step(lambda tx: None, name="dead_letter", accept_policy="only_failures")
"""


def fill_home(folder: Path, rows: int, past: int) -> None:
    """Past instances of ten jobs, then one of ten times `rows` records, of which 1% fail."""
    logging.getLogger("hinny").setLevel(logging.ERROR)
    for number in range(past):
        job = Job(f"past-{number % 10}", max_failed_records=-1)
        job.step(lambda n: 1 / n, name="divide")
        request = engine.Request(records=range(number % 7, 200))
        engine.run(job.plan(), request, engine.Settings(home=folder / "home"))
    source = runs.write_input(folder, rows)
    for part in range(10):
        os.link(source, folder / f"part-{part}.csv")
    (folder / "big.py").write_text(BIG_JOB)
    measure([*HINNY, "run", "big.py"], folder, exits=(3,))


@contextmanager
def console(folder: Path):
    """Gives a function from a path and a query to an address."""
    environment = {**os.environ, "HINNY_HOME": str(folder / "home")}
    command = [*HINNY, "console", "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as process:
        try:
            address = process.stdout.readline().split()[-1]
            yield lambda path, query="": address.replace("/?", f"/{path}?{query}&")
        finally:
            process.terminate()


def fetch(address: str) -> tuple[float, urllib3.BaseHTTPResponse]:
    started = time.perf_counter()
    answer = urllib3.request("GET", address, timeout=300)
    if answer.status != 200:
        raise RuntimeError(f"{address} answered {answer.status}")
    return time.perf_counter() - started, answer


def time_pages(at, big: str, records: int) -> None:
    state = fetch(at(f"api/{big}"))[1].json()
    if (state["loaded_records"], state["failed_records"]) != (records, records // 100):
        raise RuntimeError(f"The big instance is not as planned: {state}")
    pages = {
        "overview": at(""),
        "all instances": at("instances"),
        "instance": at(big),
        "failed records": at(f"{big}/records", "status=failed"),
        "failed records, near the end": at(f"{big}/records", f"status=failed&start={records - 9000}"),
        "pending records, of which there are none": at(f"{big}/records", "status=pending"),
        "record, near the end": at(f"{big}/records/{records - 53}"),
        "first slice of a search by value": at(f"{big}/records", "value=absent"),
        "jobs as JSON": at("api/jobs"),
        "metrics": at("metrics"),
    }
    for name, address in pages.items():
        slowest = max(fetch(address)[0] for _ in range(5))
        report(f"{name}, slowest of 5 with the first", slowest * 1000, "ms", at_most=300)
    start, seconds = 1, 0.0
    while start:
        took, answer = fetch(at(f"api/{big}/records", f"value=absent&start={start}"))
        start, seconds = answer.json()["start"], seconds + took
    report(f"search by value through {records:,} records", seconds, "s")


def time_nightly(folder: Path) -> float:
    for path in folder.glob("target.db*"):
        path.unlink()
    work.connect(folder / "target.db").close()
    return measure(runs.JOB, folder, exits=(3,)).seconds


def time_watched(folder: Path, browser) -> float:
    """The nightly job, while Chromium on the same machine has its page open."""
    with console(folder) as at, closing(browser.new_page()) as page, ThreadPoolExecutor() as pool:
        page.goto(at(""))
        following = f"instances/{fetch(at('api/instances', 'id=last'))[1].json()['number'] + 1}"
        seconds = pool.submit(time_nightly, folder)
        while not seconds.done() and urllib3.request("GET", at(f"api/{following}")).status != 200:
            time.sleep(0.1)
        page.goto(at(following))
        seconds.result()
        # Proof that the page was following the run.
        page.get_by_role("button", name="Retry the failures").wait_for()
        return seconds.result()


def run(folder: Path, rows: int = 1_000_000, past: int = 1000) -> None:
    fill_home(folder, rows, past)
    shown = [measure([*HINNY, "show", "last", "--record", 10 * rows - 53], folder) for _ in range(3)]
    report(f"show --record among {10 * rows:,}, whole process", max(s.seconds for s in shown), "s", at_most=1)
    with console(folder) as at:
        time_pages(at, f"instances/{past + 1}", 10 * rows)
    if not (chromium := shutil.which("chromium")):
        print("  Chromium is not installed, so the cost of an open page is not measured.")
        return
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=ONLY_LOOPBACK)
        pairs = [(time_nightly(folder), time_watched(folder, browser)) for _ in range(3)]
    alone, watched = map(statistics.median, zip(*pairs, strict=True))
    report(f"nightly job of {rows:,} rows, alone, median of 3", alone, "s")
    report("slowed by an open page", 100 * (watched / alone - 1), "%", at_most=5)
