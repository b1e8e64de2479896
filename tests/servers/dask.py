"""A real Dask cluster of separate processes, with every port on loopback."""

import importlib.util
import subprocess
import sys
from contextlib import contextmanager

import pytest

from tests.servers import free_port, missing, wait_for_port

DASK = [sys.executable, "-m", "dask"]
LOOPBACK = ["--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0", "--no-dashboard"]


class DaskCluster:
    def __init__(self, folder, workers=2, tls=None):
        self.folder, self.port = folder, free_port()
        self.address = f"{'tls' if tls else 'tcp'}://127.0.0.1:{self.port}"
        self._options = LOOPBACK.copy()
        if tls:
            self._options += [
                "--tls-ca-file",
                tls.ca_file,
                "--tls-cert",
                tls.cert_file,
                "--tls-key",
                tls.key_file,
            ]
        self._size, self.scheduler, self.workers = workers, None, []

    def _spawn(self, *arguments):
        with open(self.folder / "dask.log", "a") as log:
            return subprocess.Popen(
                [*DASK, *arguments, *self._options], cwd=self.folder, stdout=log, stderr=log
            )

    def start(self):
        """Starts whatever is not running."""
        if self.scheduler is None or self.scheduler.poll() is not None:
            self.stop()
            self.scheduler = self._spawn(
                "scheduler", "--port", str(self.port), "--protocol", self.address[:3]
            )
            wait_for_port(self.port)
        self.workers = [worker for worker in self.workers if worker.poll() is None]
        while len(self.workers) < self._size:
            options = ["--nthreads", "1", "--no-nanny", "--local-directory", self.folder]
            self.workers.append(self._spawn("worker", self.address, *options))

    def stop(self):
        for process in filter(None, [*self.workers, self.scheduler]):
            process.kill()
            process.wait()


@contextmanager
def running_dask(folder, **options):
    if importlib.util.find_spec("distributed") is None:
        missing("dask distributed")
    cluster = DaskCluster(folder, **options)
    try:
        cluster.start()
        yield cluster
    finally:
        cluster.stop()


@pytest.fixture(scope="module")
def _shared_dask(tmp_path_factory):
    with running_dask(tmp_path_factory.mktemp("dask")) as cluster:
        yield cluster


@pytest.fixture
def dask_cluster(_shared_dask):
    """Two workers. A test may kill any of its processes."""
    _shared_dask.start()
    return _shared_dask
