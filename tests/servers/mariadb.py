"""A real MariaDB server on loopback, with a password.

Outside pytest, use `with running_mariadb() as server`, then `server.new_database()` for a URL.
"""

import itertools
import os
import secrets
import shutil
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from tests.servers import free_port, missing, wait_until

MARIADBD = shutil.which("mariadbd", path=f"{os.environ.get('PATH', '')}:/usr/sbin")


class MariaDB:
    host, user = "127.0.0.1", "hinny"

    def __init__(self, folder, *, fsync=False):
        self.folder, self.port, self.password = Path(folder), free_port(), secrets.token_hex(8)
        self.process, self._numbers = None, itertools.count(1)
        self._options = [
            "--no-defaults",
            f"--datadir={self.folder}/data",
            f"--tmpdir={self.folder}",
            "--innodb-log-file-size=32M",
            f"--innodb-flush-log-at-trx-commit={1 if fsync else 2}",
            *([] if fsync else ["--debug-no-sync"]),
            *(["--user=root"] if os.geteuid() == 0 else []),
        ]
        subprocess.run(
            ["mariadb-install-db", *self._options, "--skip-test-db", "--skip-name-resolve"],
            check=True,
            capture_output=True,
        )
        account = f"{self.user}@'{self.host}'"
        (self.folder / "init.sql").write_text(
            f"CREATE USER IF NOT EXISTS {account} IDENTIFIED BY '{self.password}';\n"
            f"GRANT ALL ON *.* TO {account} WITH GRANT OPTION;\n"
        )

    def url(self, database="mysql"):
        return f"mariadb://{self.user}:{self.password}@{self.host}:{self.port}/{database}"

    def new_database(self):
        """The URL of an empty database."""
        name = f"test_{next(self._numbers)}"
        self.run(self.url(), f"CREATE DATABASE {name} CHARACTER SET utf8mb4")
        return self.url(name)

    def run(self, url, statement, params=None):
        """Runs a statement through the bare driver, and returns its rows as tuples."""
        import pymysql

        parts = urlsplit(url)
        login = {"host": self.host, "port": self.port, "user": parts.username, "password": parts.password}
        with pymysql.connect(**login, database=parts.path[1:], autocommit=True) as connection:
            cursor = connection.cursor()
            cursor.execute(statement, params)
            return list(cursor.fetchall())

    def _is_ready(self):
        import pymysql

        if self.process.poll() is not None:
            raise RuntimeError(f"MariaDB did not start:\n{(self.folder / 'log').read_text()[-2000:]}")
        with suppress(pymysql.OperationalError):
            return self.run(self.url(), "SELECT 1")

    def start(self):
        """Returns once the server takes connections. The port and the data are the same each time."""
        if self.process:
            return
        options = [
            f"--bind-address={self.host}",
            f"--port={self.port}",
            f"--socket={self.folder}/socket",
            f"--init-file={self.folder}/init.sql",
            "--skip-name-resolve",
        ]
        with open(self.folder / "log", "a") as log:
            self.process = subprocess.Popen([MARIADBD, *self._options, *options], stdout=log, stderr=log)
        wait_until(self._is_ready, "MariaDB")

    def stop(self, *, crash=False):
        """Cuts every client off. After a `crash`, the next start has to recover from the log."""
        if self.process:
            self.process.kill() if crash else self.process.terminate()
            self.process.wait()
            self.process = None

    def restart(self, *, crash=False):
        self.stop(crash=crash)
        self.start()

    def drop_connections(self):
        """Cuts every client off, and goes on listening."""
        import pymysql

        others = "SELECT id FROM information_schema.processlist WHERE user = %s AND id <> connection_id()"
        for (number,) in self.run(self.url(), others, [self.user]):
            with suppress(pymysql.OperationalError):  # It has just left by itself.
                self.run(self.url(), f"KILL {number}")


@contextmanager
def running_mariadb(*, fsync=False):
    """Without `fsync`, commits outlive a crash of the server but not of the machine."""
    if MARIADBD is None:
        missing("mariadb-server")
    # Not under pytest's folder, whose path can be too long for a socket.
    with tempfile.TemporaryDirectory(prefix="hinny-mariadb-") as folder:
        server = MariaDB(folder, fsync=fsync)
        try:
            server.start()
            yield server
        finally:
            server.stop(crash=True)


@pytest.fixture(scope="session")
def _shared_mariadb():
    with running_mariadb() as server:
        yield server


@pytest.fixture
def mariadb(_shared_mariadb):
    """The server, running. A test may stop it."""
    _shared_mariadb.start()
    return _shared_mariadb


@pytest.fixture
def mariadb_url(mariadb):
    """The URL of an empty database."""
    return mariadb.new_database()
