"""A real Firebird server on loopback, with a password. The general adapter is tested on it."""

import glob
import os
import signal
import socket
import subprocess
from contextlib import closing
from importlib.util import find_spec
from pathlib import Path

import pytest

from tests.servers import missing
from tests.servers.database import Server, find


class Firebird(Server):
    package, program = "firebird3.0-server", find("firebird", "/usr/sbin")
    signals, user = (signal.SIGTERM, signal.SIGKILL), "sysdba"

    def __init__(self, folder):
        super().__init__(folder)
        # The server takes all of its settings, and its users, from the folder that FIREBIRD names.
        installed = Path(glob.glob("/usr/lib/*/firebird/3.0")[0])
        for name in ("plugins", "plugins.conf", "intl", "firebird.msg", "lib"):
            (self.folder / name).symlink_to(installed / name)
        (self.folder / "locks").mkdir()
        settings = {
            "RemoteBindAddress": self.host,
            "RemoteServicePort": self.port,
            "SecurityDatabase": self.folder / "users.fdb",
        }
        self.write("firebird.conf", "".join(f"{name} = {value}\n" for name, value in settings.items()))
        self.write("databases.conf", "")
        self.launching["env"] = {
            **os.environ,
            "FIREBIRD": str(self.folder),
            "FIREBIRD_LOCK": str(self.folder / "locks"),
        }
        script = f"CREATE DATABASE '{self.folder}/users.fdb';"
        script += f"CREATE USER {self.user} PASSWORD '{self.password}'; COMMIT;"
        subprocess.run(
            ["isql-fb", "-q", "-b", "-user", self.user], input=script, text=True, check=True, **self.launching
        )

    def command(self):
        return [self.program]

    def answers(self):
        with socket.socket() as probe:
            return probe.connect_ex((self.host, self.port)) == 0

    def _login(self):
        return {"user": self.user, "password": self.password, "charset": "UTF8"}

    def new_database(self):
        """The URL of an empty database."""
        from firebird.driver import create_database

        path = self.folder / f"{self.new_name()}.fdb"
        create_database(f"{self.host}/{self.port}:{path}", **self._login()).close()
        return f"firebird://{self.user}:{self.password}@{self.host}:{self.port}/{path}"

    def connect(self, url):
        from firebird.driver import connect

        return connect(f"{self.host}/{self.port}:{url.partition(f':{self.port}/')[2]}", **self._login())

    def run(self, url, statement):
        """Runs a statement through the bare driver, and returns its rows as tuples."""
        with closing(self.connect(url)) as connection:
            cursor = connection.cursor()
            cursor.execute(statement)
            rows = cursor.fetchall() if cursor.description else []
            connection.commit()
            return rows


@pytest.fixture(scope="session")
def _shared_firebird():
    if not find_spec("sqlalchemy_firebird"):
        missing("sqlalchemy-firebird")
    with Firebird.running() as server:
        yield server


@pytest.fixture
def firebird(_shared_firebird):
    """The server, running. A test may stop it."""
    _shared_firebird.start()
    return _shared_firebird
