import os

from benchmarks.nightly.work import GROUP, transform, validate
from hinny import Job
from hinny.connectors import files, sql

job = Job("nightly", max_failed_records=-1)


@job.input
def transactions(path: str = "tx.csv"):
    return files.read(path)


job.step(validate)
job.step(transform)
url = os.environ.get("TARGET")
job.aggregator(sql.insert(url or "sqlite:///target.db", "tx"), name="store", size=5000 if url else GROUP)
