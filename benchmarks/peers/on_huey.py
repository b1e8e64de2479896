"""A task for each 200 rows in Huey's SQLite queue, drained in this process with no consumer's polling."""

from huey import SqliteHuey

from benchmarks.peers.batches import batches, store

huey = SqliteHuey(filename="huey.db")
store_later = huey.task()(store)

for batch in batches():
    store_later(batch)
while task := huey.dequeue():
    huey.execute(task)
