"""A real PostgreSQL server on loopback, with a password.

Outside pytest, use `with running_postgres() as server`, then `server.new_database()` for a URL.
"""

import glob
import itertools
import os
import secrets
import shutil
import signal
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.servers import free_port, missing, wait_until


def program(name):
    """Debian keeps PostgreSQL's programs off the PATH."""
    folders = [*sorted(glob.glob("/usr/lib/postgresql/*/bin"), reverse=True), os.environ.get("PATH", "")]
    return shutil.which(name, path=os.pathsep.join(folders))


class Postgres:
    host, user = "127.0.0.1", "hinny"

    def __init__(self, folder, *, fsync=False):
        self.folder, self.port, self.password = Path(folder), free_port(), secrets.token_hex(8)
        self.process, self._fsync, self._numbers = None, fsync, itertools.count(1)
        self._owner = {"cwd": self.folder}
        (self.folder / "password").write_text(self.password)
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root.
            for path in (self.folder, self.folder / "password"):
                shutil.chown(path, "nobody")
            self._owner["user"] = "nobody"
        options = f"-D data -U {self.user} --pwfile=password -A scram-sha-256 -E UTF8 --no-locale --no-sync"
        subprocess.run(
            [program("initdb"), *options.split()], check=True, stdout=subprocess.DEVNULL, **self._owner
        )

    def url(self, database="postgres"):
        return f"postgresql://{self.user}:{self.password}@{self.host}:{self.port}/{database}"

    def new_database(self):
        """The URL of an empty database."""
        name = f"test_{next(self._numbers)}"
        self.run(self.url(), f"CREATE DATABASE {name}")
        return self.url(name)

    def run(self, url, statement, params=None):
        """Runs a statement through the bare driver, and returns its rows as tuples."""
        import psycopg

        with psycopg.connect(url, autocommit=True) as connection:
            cursor = connection.execute(statement, params)
            return cursor.fetchall() if cursor.description else []

    def _is_ready(self):
        if self.process.poll() is not None:
            raise RuntimeError(f"PostgreSQL did not start:\n{(self.folder / 'log').read_text()[-2000:]}")
        probe = [program("pg_isready"), "-q", "-h", self.host, "-p", str(self.port), "-U", self.user]
        return subprocess.run([*probe, "-d", "postgres"]).returncode == 0

    def start(self):
        """Returns once the server takes connections. The port and the data are the same each time."""
        if self.process:
            return
        options = f"-D data -h {self.host} -p {self.port} -c unix_socket_directories= -c fsync={self._fsync}"
        with open(self.folder / "log", "a") as log:
            self.process = subprocess.Popen(
                [program("postgres"), *options.split()], stdout=log, stderr=log, **self._owner
            )
        wait_until(self._is_ready, "PostgreSQL")

    def stop(self, *, crash=False):
        """Cuts every client off. After a `crash`, the next start has to recover from the log."""
        if self.process:
            self.process.send_signal(signal.SIGQUIT if crash else signal.SIGINT)
            self.process.wait()
            self.process = None

    def restart(self, *, crash=False):
        self.stop(crash=crash)
        self.start()

    def drop_connections(self):
        """Cuts every client off, and goes on listening."""
        self.run(
            self.url(),
            "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity "
            "WHERE backend_type = 'client backend' AND pid <> pg_backend_pid()",
        )


@contextmanager
def running_postgres(*, fsync=False):
    """Without `fsync`, commits outlive a crash of the server but not of the machine."""
    if program("postgres") is None:
        missing("postgresql")
    # Not under pytest's folder, which the server's user may not enter.
    with tempfile.TemporaryDirectory(prefix="hinny-postgres-") as folder:
        server = Postgres(folder, fsync=fsync)
        try:
            server.start()
            yield server
        finally:
            server.stop(crash=True)


@pytest.fixture(scope="session")
def _shared_postgres():
    with running_postgres() as server:
        yield server


@pytest.fixture
def postgres(_shared_postgres):
    """The server, running. A test may stop it."""
    _shared_postgres.start()
    return _shared_postgres


@pytest.fixture
def postgres_url(postgres):
    """The URL of an empty database."""
    return postgres.new_database()
