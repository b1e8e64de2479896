"""A real PostgreSQL server on loopback, with a password.

Outside pytest, use `with running_postgres() as server`, then `server.new_database()` for a URL.
"""

import glob
import signal
import subprocess

import pytest

from tests.servers.database import Server, find


def program(name):
    """Debian keeps PostgreSQL's programs off the PATH."""
    return find(name, *sorted(glob.glob("/usr/lib/postgresql/*/bin"), reverse=True))


class Postgres(Server):
    package, program = "postgresql", program("postgres")
    signals, is_unprivileged = (signal.SIGINT, signal.SIGQUIT), True

    def __init__(self, folder, *, fsync=False, certificate=None, primary=None):
        """Without `fsync`, commits outlive a crash of the server but not of the machine."""
        super().__init__(folder)
        self._settings = {"unix_socket_directories": "", "fsync": fsync}
        if certificate:
            chain, key = self.write_certificate(certificate)
            self._settings |= {"ssl": "on", "ssl_cert_file": chain, "ssl_key_file": key}
        if primary:
            self.password = primary.password
            copy = [
                program("pg_basebackup"),
                "-D",
                "data",
                "-R",
                "-c",
                "fast",
                "--no-sync",
                "-d",
                primary.url(),
            ]
            subprocess.run(copy, check=True, **self.launching)
            return
        self.write("password", self.password)
        options = f"-D data -U {self.user} --pwfile=password -A scram-sha-256 -E UTF8 --no-locale --no-sync"
        subprocess.run(
            [program("initdb"), *options.split()], check=True, stdout=subprocess.DEVNULL, **self.launching
        )

    def command(self):
        settings = [f"--{name}={value}" for name, value in self._settings.items()]
        return [self.program, "-D", "data", "-h", self.host, "-p", str(self.port), *settings]

    def answers(self):
        probe = [program("pg_isready"), "-q", "-h", self.host, "-p", str(self.port), "-U", self.user]
        return subprocess.run([*probe, "-d", "postgres"]).returncode == 0

    def url(self, database="postgres"):
        return f"postgresql://{self.user}:{self.password}@{self.host}:{self.port}/{database}"

    def new_database(self):
        """The URL of an empty database."""
        name = self.new_name()
        self.run(self.url(), f"CREATE DATABASE {name}")
        return self.url(name)

    def connect(self, url, **options):
        import psycopg

        return psycopg.connect(url, **options)

    def run(self, url, statement, params=None):
        """Runs a statement through the bare driver, and returns its rows as tuples."""
        with self.connect(url, autocommit=True) as connection:
            cursor = connection.execute(statement, params)
            return cursor.fetchall() if cursor.description else []

    def drop_connections(self):
        """Cuts every client off, and goes on listening."""
        self.run(
            self.url(),
            "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity "
            "WHERE backend_type = 'client backend' AND pid <> pg_backend_pid()",
        )


running_postgres = Postgres.running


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
