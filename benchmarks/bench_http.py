"""A lookup for each record against a 20 ms service, 64 at a time, in a job and on bare threads."""

import asyncio
import json
import subprocess
import sys
import threading
import time
from pathlib import Path
from statistics import median

from benchmarks.harness import ROOT, measure, report

RECORDS = 30_000
REPEATS = 3
CONCURRENCY = 64
LATENCY = 0.020


class Service(asyncio.Protocol):
    """As light as a server can be, since it shares the machine with its client."""

    def connection_made(self, transport):
        self.transport, self.received = transport, b""

    def data_received(self, data):
        self.received += data
        if self.received.endswith(b"\r\n\r\n"):
            body = b'{"name": "Customer %b"}' % self.received.split()[1].rpartition(b"/")[2]
            head = b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n"
            asyncio.get_running_loop().call_later(LATENCY, self.transport.write, head % len(body) + body)
            self.received = b""


async def serve() -> None:
    server = await asyncio.get_running_loop().create_server(Service, "127.0.0.1", 0, backlog=512)
    print(f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}", flush=True)
    await server.serve_forever()


def look_up(way: str, url: str, count: int) -> float:
    """Lookups a second. A job's time includes loading its records and storing their outcomes."""
    import urllib3

    from hinny import Job
    from hinny.connectors import http

    client, pool = http.Client(url), urllib3.connection_from_url(url, maxsize=CONCURRENCY)
    records, named = [{"cif": f"C{n:06d}"} for n in range(count)], []

    def enrich(tx):
        if way == "urllib3":
            customer = json.loads(pool.request("GET", f"/customers/{tx['cif']}").data)
        else:
            customer = client.get("/customers/{cif}", cif=tx["cif"])
        tx["name"] = customer["name"]
        named.append(tx["name"] == f"Customer {tx['cif']}")

    def work(waiting):
        for tx in waiting:
            enrich(tx)

    started = time.perf_counter()
    if way == "job":
        job = Job("lookups")
        job.step(enrich, concurrency=CONCURRENCY)
        job.run(records)
    else:
        waiting = iter(records)
        threads = [threading.Thread(target=work, args=(waiting,)) for _ in range(CONCURRENCY)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    elapsed = time.perf_counter() - started
    assert sum(named) == count
    return count / elapsed


def run(folder: Path, records: int = RECORDS, repeats: int = REPEATS) -> None:
    here = [sys.executable, "-m", "benchmarks.bench_http"]
    with subprocess.Popen([*here, "serve"], cwd=ROOT, stdout=subprocess.PIPE, text=True) as service:
        try:
            url = service.stdout.readline().strip()
            rounds = [
                [
                    float(measure([*here, way, url, records], folder).output)
                    for way in ("urllib3", "client", "job")
                ]
                for _ in range(repeats)
            ]
        finally:
            service.terminate()
    bare, client, job = map(median, zip(*rounds, strict=True))
    report(
        f"urllib3 on {CONCURRENCY} threads (the ceiling is {CONCURRENCY / LATENCY:,.0f})", bare, "a second"
    )
    report(f"http.Client on {CONCURRENCY} threads", client, "a second")
    report(f"http.Client in a step, {records:,} records", job, "a second")
    report("the job against the same client without it", 100 * job / client, "%", at_least=90)
    report("the job against urllib3 alone", 100 * job / bare, "%", at_least=90)


if __name__ == "__main__":
    if sys.argv[1] == "serve":
        asyncio.run(serve())
    else:
        print(look_up(sys.argv[1], sys.argv[2], int(sys.argv[3])))
