"""A dlt pipeline into SQLite. The benchmark turns its telemetry off."""

import dlt

from benchmarks.peers.batches import batches, good_rows, target

# dlt makes its own table.
target.execute("DROP TABLE tx")
target.close()
destination = dlt.destinations.sqlalchemy("sqlite:///target.db")
pipeline = dlt.pipeline("nightly", pipelines_dir="home/dlt", destination=destination, dataset_name="main")
pipeline.run(map(good_rows, batches()), table_name="tx")
