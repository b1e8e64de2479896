"""A real MariaDB server on loopback, with a password.

Outside pytest, use `with running_mariadb() as server`, then `server.new_database()` for a URL.
"""

import os
import signal
import subprocess
from contextlib import suppress
from urllib.parse import urlsplit

import pytest

from tests.servers.database import Server, find


class MariaDB(Server):
    package, program = "mariadb-server", find("mariadbd", "/usr/sbin")
    signals = (signal.SIGTERM, signal.SIGKILL)

    def __init__(self, folder, *, fsync=False, certificate=None):
        """Without `fsync`, commits outlive a crash of the server but not of the machine."""
        super().__init__(folder)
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
        if certificate:
            self._options += map("--ssl-{}={}".format, ("cert", "key"), self.write_certificate(certificate))
        account = f"{self.user}@'{self.host}'"
        self.write(
            "init.sql",
            f"CREATE USER IF NOT EXISTS {account} IDENTIFIED BY '{self.password}';\n"
            f"GRANT ALL ON *.* TO {account} WITH GRANT OPTION;\n",
        )

    def url(self, database="mysql"):
        return f"mariadb://{self.user}:{self.password}@{self.host}:{self.port}/{database}"

    def new_database(self):
        """The URL of an empty database."""
        name = self.new_name()
        self.run(self.url(), f"CREATE DATABASE {name} CHARACTER SET utf8mb4")
        return self.url(name)

    def connect(self, url, **options):
        import pymysql

        parts = urlsplit(url)
        login = {"host": self.host, "port": self.port, "user": parts.username, "password": parts.password}
        return pymysql.connect(**login, database=parts.path[1:], ssl_disabled=True, **options)

    def run(self, url, statement, params=None):
        """Runs a statement through the bare driver, and returns its rows as tuples."""
        with self.connect(url, autocommit=True) as connection:
            cursor = connection.cursor()
            cursor.execute(statement, params)
            return list(cursor.fetchall())

    def command(self):
        options = [
            f"--bind-address={self.host}",
            f"--port={self.port}",
            f"--socket={self.folder}/socket",
            f"--init-file={self.folder}/init.sql",
            "--skip-name-resolve",
        ]
        return [self.program, *self._options, *options]

    def answers(self):
        import pymysql

        with suppress(pymysql.OperationalError):
            return self.run(self.url(), "SELECT 1")

    def drop_connections(self):
        """Cuts every client off, and goes on listening."""
        import pymysql

        others = "SELECT id FROM information_schema.processlist WHERE user = %s AND id <> connection_id()"
        for (number,) in self.run(self.url(), others, [self.user]):
            with suppress(pymysql.OperationalError):  # It has just left by itself.
                self.run(self.url(), f"KILL {number}")


running_mariadb = MariaDB.running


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
