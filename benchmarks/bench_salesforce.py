"""A million records into the Salesforce test server, which is what sets the pace."""

import subprocess
import sys
from pathlib import Path

from benchmarks.harness import measure, report

RECORDS = 1_000_000


def push(records: str) -> None:
    from hinny import Job
    from hinny.connectors import salesforce

    job = Job("cases")
    job.aggregator(salesforce.upsert(salesforce.Client.from_environment(), "Case", key="Transaction__c"))
    job.run({"Transaction__c": f"T{n:09d}", "Subject": f"Review transfer {n}"} for n in range(int(records)))


def run(folder: Path, records: int = RECORDS) -> None:
    from hinny.connectors import salesforce

    # In a process of its own, so that its memory is not counted as the job's.
    serve = [sys.executable, "-m", "hinny.testing.salesforce", "--external-id", "Case.Transaction__c"]
    with subprocess.Popen(serve, stdout=subprocess.PIPE, text=True) as server:
        try:
            login = dict(server.stdout.readline().split()[1].split("=") for _ in range(6))
            pushed = measure([sys.executable, "-m", "benchmarks.bench_salesforce", records], folder, **login)
            options = {name.removeprefix("SALESFORCE_").lower(): value for name, value in login.items()}
            org = salesforce.Client(**options)
            quota = org.request("GET", "limits")["DailyApiRequests"]
            assert org.count("SELECT COUNT() FROM Case") == records
        finally:
            server.terminate()
    calls = quota["Max"] - quota["Remaining"] - 1  # Asking was a call too.
    report(f"{records:,} records upserted", pushed.seconds, "s")
    report("API calls", calls, "calls", at_most=-(-records // 200))
    report("peak memory", pushed.megabytes, "MB", at_most=150)


if __name__ == "__main__":
    push(*sys.argv[1:])
