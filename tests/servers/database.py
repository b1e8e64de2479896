"""What the database servers have in common: a process on loopback that a test may stop and start."""

import itertools
import os
import secrets
import shutil
import socket
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.servers import free_port, missing, wait_until


def find(name, *folders):
    return shutil.which(name, path=os.pathsep.join([*folders, os.environ.get("PATH", "")]))


class Server:
    """A subclass has a `package`, a `program` and `signals`, and the methods `command` and `answers`."""

    host, user = "127.0.0.1", "hinny"
    #: It refuses to run as root.
    is_unprivileged = False

    def __init__(self, folder):
        self.folder, self.port, self.password = Path(folder), free_port(), secrets.token_hex(8)
        self.process, self._numbers = None, itertools.count(1)
        self.launching = {"cwd": self.folder}
        if self.is_unprivileged and os.geteuid() == 0:
            shutil.chown(self.folder, "nobody")
            self.launching["user"] = "nobody"

    @classmethod
    @contextmanager
    def running(cls, *arguments, **options):
        if cls.program is None:
            missing(cls.package)
        # Not under pytest's folder, which the server's user may not enter, and which is too long for a
        # socket.
        with tempfile.TemporaryDirectory(prefix=f"hinny-{cls.package}-") as folder:
            server = cls(folder, *arguments, **options)
            try:
                server.start()
                yield server
            finally:
                server.stop(crash=True)

    def write(self, name, text):
        """A file that only the server's user may read."""
        path = self.folder / name
        path.write_text(text)
        path.chmod(0o600)
        if "user" in self.launching:
            shutil.chown(path, self.launching["user"])
        return path

    def write_certificate(self, certificate):
        """Returns the paths of a trustme certificate and of its key."""
        return (
            self.write("server.crt", certificate.cert_chain_pems[0].bytes().decode()),
            self.write("server.key", certificate.private_key_pem.bytes().decode()),
        )

    def new_name(self):
        return f"test_{next(self._numbers)}"

    def start(self):
        """Returns once the server takes connections. The port and the data are the same each time."""
        if self.process:
            return
        with open(self.folder / "log", "a") as log:
            self.process = subprocess.Popen(self.command(), stdout=log, stderr=log, **self.launching)

        def is_ready():
            if self.process.poll() is not None:
                raise RuntimeError(
                    f"{self.package} did not start:\n{(self.folder / 'log').read_text()[-2000:]}"
                )
            return self.answers()

        wait_until(is_ready, self.package)

    def stop(self, *, crash=False):
        """Cuts every client off. After a `crash`, the next start has to recover from the log."""
        if self.process:
            self.process.send_signal(self.signals[crash])
            self.process.wait()
            self.process = None

    def restart(self, *, crash=False):
        self.stop(crash=crash)
        self.start()


@pytest.fixture
def far_away(monkeypatch, tmp_path):
    """Gives the test's own server a name that is not loopback's. No other name is looked up."""
    look_up = socket.getaddrinfo

    def on_loopback(host, *rest, **options):
        return look_up("127.0.0.1", *rest, **options)

    monkeypatch.setattr(socket, "getaddrinfo", on_loopback)
    monkeypatch.setenv("HOME", str(tmp_path))
    for name in ("PGSSLMODE", "PGSSLROOTCERT", "PGSERVICE"):
        monkeypatch.delenv(name, raising=False)
    return lambda url, name="db.test": url.replace("127.0.0.1", name)
