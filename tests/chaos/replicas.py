"""Two `serve` processes, each with its own network and folder, load files from S3 into PostgreSQL."""

import os
import signal
import time
from collections import Counter
from contextlib import ExitStack, closing

from hinny.store.homes import open_home, result_of
from tests.chaos.namespaces import Namespace
from tests.crashes.place import Place
from tests.servers import wait_until

FAULTS = ("kill", "freeze", "cut off", "home restart")
ROWS = 1500
_JOB = """
job = Job("inbox", block_size=20)
job.watch({inbox!r}, archive={archive!r}, settle=0, every="200ms")

@job.step
def work(row):
    note("working on", row["file"])
    time.sleep(0.01)

job.aggregator(sql.insert({target!r}, "tx"), size=50)
"""


class Replica:
    def __init__(self, folder, job, home, ports):
        self.place, self.namespace = Place(folder, job), Namespace(*ports)
        self.place.home = home
        self.start()

    def start(self):
        with open(self.place.folder / "log", "a") as log:
            self.process = self.namespace.call(self.place.start, "serve", "job.py", stdout=log)

    def is_working_on(self, name):
        return name in self.place.notes("working on")[-1:]

    def close(self):
        self.process.kill()
        self.process.wait()
        self.namespace.close()


class Replicas(ExitStack):
    """`homes` and `targets` are two PostgreSQL servers. The environment points at the bucket."""

    def __init__(self, folder, bucket, homes, targets):
        super().__init__()
        self.bucket, self.homes, self.targets = bucket, homes, targets
        self.home, self.target = homes.new_database(), targets.new_database()
        # No key, so that a row which is written twice shows.
        targets.run(self.target, "CREATE TABLE tx (file text, n integer)")
        job = _JOB.format(inbox=bucket.url("in"), archive=bucket.url("done"), target=self.target)
        ports = (homes.port, targets.port, int(os.environ["AWS_ENDPOINT_URL"].rpartition(":")[2]))
        self.both = [
            self.enter_context(closing(Replica(folder / name, job, self.home, ports))) for name in "ab"
        ]
        self.files, self.faults = [], Counter()

    def suffer(self, fault, after, *, heals_late):
        """Strikes the replica that works on a new file.

        Returns the seconds until the other has resumed it.
        """
        self.files.append(name := f"file{len(self.files)}")
        self.bucket.put(f"in/{name}.csv", "file,n\n" + "".join(f"{name},{n}\n" for n in range(ROWS)))
        wait_until(lambda: any(each.is_working_on(name) for each in self.both), "the file")
        victim, other = sorted(self.both, key=lambda each: not each.is_working_on(name))
        time.sleep(after)
        struck = time.monotonic()
        if fault == "home restart":
            self.homes.restart(crash=True)
        else:
            strike, heal = {
                "kill": (lambda: (victim.process.kill(), victim.process.wait()), victim.start),
                "freeze": (
                    lambda: victim.process.send_signal(signal.SIGSTOP),
                    lambda: victim.process.send_signal(signal.SIGCONT),
                ),
                "cut off": (victim.namespace.cut_off, victim.namespace.connect),
            }[fault]
            strike()
            wait_until(lambda: other.is_working_on(name), "the other replica")
        resumed = time.monotonic() - struck
        if fault != "home restart":
            if heals_late:
                self._wait_for_the_archive()
            heal()
        self._wait_for_the_archive()
        self.faults[f"replica's {fault}"] += 1
        return resumed

    def _keys(self):
        listing = self.bucket.client.list_objects_v2(Bucket=self.bucket.name)
        return [each["Key"] for each in listing.get("Contents", [])]

    def _wait_for_the_archive(self):
        wait_until(
            lambda: sorted(self._keys()) == sorted(f"done/{it}.csv" for it in self.files),
            "the archive",
        )

    def check(self):
        counts = self.targets.run(self.target, "SELECT file, count(*), count(DISTINCT n) FROM tx GROUP BY 1")
        assert sorted(counts) == sorted((name, ROWS, ROWS) for name in self.files)
        with open_home(self.home) as home:
            results = [result_of(home, each) for each in home.instances()]
        assert [(each.status, each.successful_records) for each in results] == [("completed", ROWS)] * len(
            self.files
        )
        assert all(each.process.poll() is None for each in self.both)
