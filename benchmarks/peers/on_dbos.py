"""One DBOS workflow on SQLite, with a step for each 200 rows."""

from dbos import DBOS

from benchmarks.peers.batches import batches, store

DBOS(config={"name": "nightly", "system_database_url": "sqlite:///dbos.db", "run_admin_server": False})
durable_store = DBOS.step()(store)


@DBOS.workflow()
def nightly() -> None:
    for batch in batches():
        durable_store(batch)


DBOS.launch()
nightly()
DBOS.destroy()
