"""A real OpenSSH server on loopback. It serves this machine's files to the current user, who has a key.

Outside pytest, use `with running_sshd(folder) as server`.
"""

import getpass
import os
import shutil
import signal
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import quote, urlencode

import pytest

from tests.servers import free_port, missing, wait_for_port

SSHD = shutil.which("sshd", path=f"{os.environ.get('PATH', '')}:/usr/sbin")


def make_key(path, kind="ed25519", passphrase=""):
    """Writes a key pair, and returns the public key as known_hosts and authorized_keys hold it."""
    subprocess.run(["ssh-keygen", "-q", "-t", kind, "-N", passphrase, "-f", path], check=True)
    return " ".join(Path(f"{path}.pub").read_text().split()[:2])


class Sshd:
    host = "127.0.0.1"

    def __init__(self, folder, command="internal-sftp"):
        self.folder = Path(folder).absolute()
        self.folder.mkdir(parents=True, exist_ok=True)
        self.port, self.user = free_port(), getpass.getuser()
        self.key_file, self.known_hosts = self.folder / "user_key", self.folder / "known_hosts"
        self.authorized_keys = self.folder / "authorized_keys"
        self.authorized_keys.write_text(make_key(self.key_file) + "\n")
        self.host_keys = {kind: make_key(self.folder / f"host_{kind}", kind) for kind in ("ed25519", "ecdsa")}
        self.known_hosts.write_text(f"[{self.host}]:{self.port} {self.host_keys['ed25519']}\n")
        settings = [
            f"ListenAddress {self.host}:{self.port}",
            *(f"HostKey {self.folder}/host_{kind}" for kind in self.host_keys),
            f"AuthorizedKeysFile {self.authorized_keys}",
            "PidFile none",
            "StrictModes no",
            "UsePAM no",
            "PasswordAuthentication no",
            "KbdInteractiveAuthentication no",
            "DisableForwarding yes",
            "MaxStartups 100",
            f"Subsystem sftp {command}",
            f"ForceCommand {command}",
        ]
        (self.folder / "sshd_config").write_text("\n".join(settings) + "\n")
        self.process = None

    @property
    def options(self):
        """What `files.read` and the like need to log in."""
        return {"key_file": str(self.key_file), "known_hosts": str(self.known_hosts)}

    def bare_url(self, path):
        return f"sftp://{self.user}@{self.host}:{self.port}{quote(os.fspath(path), safe='/*{}')}"

    def url(self, path):
        """The URL of an absolute local path, with all that it takes to log in."""
        return f"{self.bare_url(path)}?{urlencode(self.options, safe='/', quote_via=quote)}"

    def start(self):
        if os.geteuid() == 0:
            os.makedirs("/run/sshd", exist_ok=True)  # sshd insists on it when root starts it.
        with open(self.folder / "sshd.log", "a") as log:
            self.process = subprocess.Popen([SSHD, "-D", "-e", "-f", self.folder / "sshd_config"], stderr=log)
        wait_for_port(self.port)

    def drop_connections(self):
        """Cuts every client off, and goes on listening."""
        for pid in _descendants(self.process.pid):
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)

    def stop(self):
        """Cuts every client off. `start` brings the server back, on the same port."""
        if self.process:
            self.drop_connections()
            self.process.kill()
            self.process.wait()
            self.process = None


def _descendants(pid):
    # Each connection starts a session of its own, so no signal to a group reaches them.
    listing = subprocess.run(["ps", "-A", "-o", "pid=,ppid="], capture_output=True, text=True, check=True)
    parents = dict(map(int, line.split()) for line in listing.stdout.splitlines())
    found = [pid]
    for ancestor in found:
        found += [child for child, parent in parents.items() if parent == ancestor]
    return found[1:]


@contextmanager
def running_sshd(folder, command="internal-sftp"):
    if SSHD is None:
        missing("openssh-server")
    server = Sshd(folder, command)
    try:
        server.start()
        yield server
    finally:
        server.stop()


@pytest.fixture(scope="session")
def sftp_server(tmp_path_factory):
    """Shared by many tests. `sftp_server.url(tmp_path / "tx.csv")` names a file on it."""
    with running_sshd(tmp_path_factory.mktemp("sshd")) as server:
        yield server


@pytest.fixture
def own_sftp_server(tmp_path_factory):
    """For a test that stops the server or cuts its connections."""
    with running_sshd(tmp_path_factory.mktemp("sshd")) as server:
        yield server
