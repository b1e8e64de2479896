import os
import pickle
import re
import shutil
import socket
import subprocess
import threading
import traceback
from urllib.parse import quote

import paramiko
import pytest
from paramiko import SFTP_NO_SUCH_FILE as NO_SUCH_FILE
from paramiko.sftp import CMD_CLOSE, CMD_EXTENDED, CMD_WRITE

from hinny.connectors import files
from hinny.connectors.files import sftp, transfer
from hinny.model.errors import Misconfigured, Unavailable, UsageError
from tests.files.sinks import instance, names, rows, run
from tests.servers.sftp import make_key, running_sshd

PASSWORD = "s3cret@p:ss/word?#"


@pytest.fixture(autouse=True)
def ssh_folder(tmp_path, monkeypatch):
    """Stands in for ~/.ssh, so that the user's own keys and agent play no part."""
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("SSH_AUTH_SOCK", raising=False)
    (tmp_path / ".ssh").mkdir()
    return tmp_path / ".ssh"


@pytest.fixture
def read(folder, sftp_server):
    (folder / "tx.csv").write_text("id\n1\n")
    return lambda **login: list(files.read(sftp_server.bare_url(folder / "tx.csv"), **login))


@pytest.mark.parametrize("changed", [False, True])
def test_an_unknown_or_changed_host_key_is_refused_and_the_advice_works(
    read, sftp_server, ssh_folder, changed
):
    if changed:
        other = make_key(ssh_folder / "other")
        (ssh_folder / "known_hosts").write_text(f"[127.0.0.1]:{sftp_server.port} {other}\n")
    with pytest.raises(Misconfigured, match="has changed" if changed else "is unknown") as refusal:
        read(key_file=sftp_server.key_file)
    (fingerprint,) = re.findall('host_key="(.*?)"', str(refusal.value))
    assert read(key_file=sftp_server.key_file, host_key=fingerprint) == rows(1)
    for command in re.findall("`(.*?)`", str(refusal.value)):
        subprocess.run(command, shell=True, check=True, capture_output=True)
    assert read(key_file=sftp_server.key_file) == rows(1)


def test_a_pinned_key_overrules_known_hosts(read, sftp_server):
    with pytest.raises(Misconfigured, match="has changed"):
        read(**sftp_server.options, host_key="SHA256:" + "A" * 43)
    assert read(key_file=sftp_server.key_file, host_key="any") == rows(1)


def test_known_hosts_may_be_hashed_hold_one_type_of_key_and_revoke_it(read, sftp_server, ssh_folder):
    key, known = sftp_server.host_keys["ecdsa"], ssh_folder / "known_hosts"
    known.write_text(f"# a comment here\n[127.0.0.1]:{sftp_server.port} {key}\n")
    subprocess.run(["ssh-keygen", "-H", "-f", known], check=True, capture_output=True)
    assert read(key_file=sftp_server.key_file) == rows(1)
    known.write_text(f"{known.read_text()}@revoked * {key}\n")
    with pytest.raises(Misconfigured, match="revoked"):
        read(key_file=sftp_server.key_file)


@pytest.mark.parametrize("kind", ["ed25519", "rsa"])
def test_a_key_may_have_a_passphrase(read, sftp_server, ssh_folder, kind):
    login = {"known_hosts": sftp_server.known_hosts, "key_file": ssh_folder / "key"}
    public = make_key(ssh_folder / "key", kind, "open sesame")
    with pytest.raises(Misconfigured, match="passphrase= is missing or wrong"):
        read(**login)
    with pytest.raises(Misconfigured, match="refused the login"):
        read(**login, passphrase="open sesame")
    with open(sftp_server.authorized_keys, "a") as authorized:
        print(public, file=authorized)
    assert read(**login, passphrase="open sesame") == rows(1)


def test_the_users_own_key_is_found(read, sftp_server, ssh_folder):
    shutil.copy(sftp_server.known_hosts, ssh_folder)
    with pytest.raises(Misconfigured, match="refused the login"):
        read()
    make_key(ssh_folder / "id_ed25519")
    with pytest.raises(Misconfigured, match="refused the login"):
        read()
    (ssh_folder / "id_ed25519.pub").unlink()
    shutil.copy(sftp_server.key_file, ssh_folder / "id_ed25519")
    assert read() == rows(1)


def test_the_ssh_agent_is_asked(read, sftp_server, tmp_path_factory, monkeypatch):
    address = tmp_path_factory.mktemp("a") / "s"
    monkeypatch.setenv("SSH_AUTH_SOCK", str(address))
    with subprocess.Popen(["ssh-agent", "-D", "-a", address], stdout=subprocess.PIPE) as agent:
        try:
            agent.stdout.readline()
            subprocess.run(["ssh-add", "-q", sftp_server.key_file], check=True)
            assert read(known_hosts=sftp_server.known_hosts) == rows(1)
        finally:
            agent.terminate()


class PasswordServer(paramiko.ServerInterface):
    """OpenSSH takes only the passwords of the system's accounts, so this stands in for it."""

    class Files(paramiko.SFTPServerInterface):
        def stat(self, path):
            return paramiko.SFTPAttributes.from_stat(os.stat(path))

    Protocol = paramiko.SFTPServer

    def __init__(self, listener):
        self.listener, self.key, self.offered = listener, paramiko.ECDSAKey.generate(), []

    def check_auth_password(self, username, password):
        self.offered.append(password)
        return paramiko.AUTH_SUCCESSFUL if password == PASSWORD else paramiko.AUTH_FAILED

    def check_channel_request(self, kind, chanid):
        return paramiko.OPEN_SUCCEEDED

    def url(self, password, path):
        """Takes one connection."""
        threading.Thread(target=self.serve, daemon=True).start()
        return f"sftp://ann:{quote(password, safe='@:?#')}@127.0.0.1:{self.listener.getsockname()[1]}{path}"

    def serve(self):
        transport = paramiko.Transport(self.listener.accept()[0])
        transport.add_server_key(self.key)
        transport.set_subsystem_handler("sftp", self.Protocol, self.Files)
        transport.start_server(threading.Event(), self)


@pytest.fixture
def password_server():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield PasswordServer(listener)


def test_a_password_logs_in_and_is_shown_and_stored_nowhere(password_server):
    url = password_server.url(PASSWORD, __file__)
    (file,) = files.list(url, host_key=password_server.key.fingerprint)
    assert file.size == os.path.getsize(__file__)
    sinks = [files.read(url, format="csv"), files.write(url, format="csv")]
    assert "s3cret" not in f"{file!r} {file} {sinks} {pickle.dumps(file)}"
    assert pickle.loads(pickle.dumps(file)) == file


def test_a_wrong_password_is_not_an_outage_and_is_not_shown(password_server):
    url = password_server.url("wrong-s3cret", "/")
    with pytest.raises(Misconfigured, match="refused the login") as refusal:
        files.list(url, host_key="any")
    assert "s3cret" not in "".join(traceback.format_exception(refusal.value))


def test_no_password_is_sent_to_a_server_that_is_not_trusted(password_server):
    with pytest.raises(Misconfigured, match="is unknown"):
        files.list(password_server.url(PASSWORD, "/"))
    assert password_server.offered == []


@pytest.mark.parametrize("password", ["s3cret/x", "12/s3cret"])
def test_a_url_that_cannot_be_parsed_is_not_shown(password):
    with pytest.raises(UsageError, match="%2F") as refusal:
        files.locate(f"sftp://ann:{password}@host.example/tx.csv")
    assert "s3cret" not in str(refusal.value)


def test_a_path_may_start_in_the_home_folder():
    location = files.locate("sftp://ann@host.example:2222/~/in/a%20b.csv")
    assert (location.path, files.locate(str(location))) == ("in/a b.csv", location)


def test_a_file_that_the_first_version_stored_is_read_back():
    stored = (
        b"ccopy_reg\n_reconstructor\np0\n(chinny.connectors.files.location\nLocation\np1\nc__bui"
        b"ltin__\nobject\np2\nNtp3\nRp4\n(dp5\nVpath\np6\nV/in/a.csv\np7\nsVserver\np8\nchinny.connect"
        b"ors.files.location\n_restore\np9\n(((Vhost\np10\nVhost.example\np11\ntp12\n(Vport\np13\nI2"
        b"2\ntp14\n(Vuser\np15\nVann\np16\ntp17\n(Vpassword\np18\nNtp19\n(Vkey_file\np20\nNtp21\n(Vpass"
        b"phrase\np22\nNtp23\n(Vknown_hosts\np24\nNtp25\n(Vhost_key\np26\nNtp27\n(Vtimeout\np28\nF30."
        b"0\ntp29\ntp30\ntp31\nRp32\nsb."
    )
    assert pickle.loads(stored) == files.locate("sftp://ann@host.example/in/a.csv")


def test_a_server_that_never_answers_is_an_outage():
    with (
        socket.create_server(("127.0.0.1", 0)) as silent,
        pytest.raises(Unavailable, match="cannot be reached"),
    ):
        files.list(f"sftp://127.0.0.1:{silent.getsockname()[1]}/", timeout=0.2)


def test_a_server_that_goes_away_is_an_outage_and_leaves_the_old_file(folder, own_sftp_server):
    (folder / "out.csv").write_text("old")
    url = own_sftp_server.url(folder / "out.csv")
    with files.locate(url).connect() as system:
        with pytest.raises(Unavailable), system.write(f"{folder}/out.csv", token="t") as stream:
            stream.write(bytes(3_000_000))
            own_sftp_server.stop()
            stream.write(bytes(3_000_000))
        with pytest.raises(Unavailable, match="cannot be reached"):
            system.stat(str(folder))
        assert (folder / "out.csv").read_text() == "old"
        own_sftp_server.start()
        with system.write(f"{folder}/out.csv", token="t") as stream:
            stream.write(b"new")
    assert ((folder / "out.csv").read_text(), names(folder)) == ("new", ["out.csv"])


def test_a_download_that_is_cut_off_is_an_outage(folder, own_sftp_server):
    with open(folder / "tx.csv", "wb") as file:
        file.truncate(10**9)
    with files.locate(own_sftp_server.url(folder)).connect() as system:
        system.stat(str(folder))
        threading.Timer(0.2, own_sftp_server.drop_connections).start()
        with pytest.raises(Unavailable, match="dropped the connection"), system.open(f"{folder}/tx.csv"):
            pass


def test_a_server_may_give_less_than_was_asked_for(folder, sftp_server, monkeypatch):
    monkeypatch.setattr(transfer, "_PIECE", 2**20)  # More than OpenSSH sends at once.
    (folder / "a.bin").write_bytes(data := os.urandom(3_000_000))
    with files.locate(sftp_server.url(folder)).connect() as system, system.open(f"{folder}/a.bin") as stream:
        assert stream.read() == data


def test_a_file_that_grows_while_it_is_downloaded_is_not_read(folder, read, sftp_server, monkeypatch):
    def download(*arguments, real=transfer.download):
        real(*arguments)
        (folder / "tx.csv").write_text("id\n1\n2\n")

    monkeypatch.setattr(sftp, "download", download)
    with pytest.raises(Unavailable, match="changed while it was downloaded"):
        read(**sftp_server.options)


def test_a_write_that_the_server_fails_is_noticed(folder, tmp_path):
    refusing = running_sshd(tmp_path / "sshd", "internal-sftp -P write")
    with refusing as server, pytest.raises(Misconfigured, match="Permission denied"):
        files.save(server.url(folder / "out.csv"), rows(1))
    assert names(folder) == []


class WritableFiles(paramiko.SFTPServerInterface):
    def stat(self, path):
        return paramiko.SFTPAttributes.from_stat(os.stat(path)) if os.path.exists(path) else NO_SUCH_FILE

    lstat = stat

    def open(self, path, flags, attributes):
        handle = paramiko.SFTPHandle(flags)
        handle.writefile = self.written = open(path, "wb")  # noqa: SIM115
        return handle

    def remove(self, path):
        return os.remove(path) or paramiko.SFTP_OK

    def posix_rename(self, source, target):
        return os.rename(source, target) or paramiko.SFTP_OK


@pytest.mark.parametrize(
    ("request_kind", "status", "loses"),
    [
        (CMD_CLOSE, paramiko.SFTP_FAILURE, False),
        (CMD_CLOSE, paramiko.SFTP_PERMISSION_DENIED, False),
        (CMD_CLOSE, paramiko.SFTP_OK, True),
        (CMD_EXTENDED, paramiko.SFTP_FAILURE, False),
        (CMD_WRITE, paramiko.SFTP_FAILURE, False),
    ],
)
def test_a_write_that_fails_late_leaves_the_old_file(folder, password_server, request_kind, status, loses):
    class Failing(paramiko.SFTPServer):
        failed = False

        def _process(self, kind, number, message):
            if kind != request_kind or self.failed:
                return super()._process(kind, number, message)
            self.failed = True
            if loses:
                self.server.written.truncate(10)
            return self._send_status(number, status)

    (folder / "out.csv").write_text("old")
    password_server.Files, password_server.Protocol = WritableFiles, Failing
    with (
        files.locate(password_server.url(PASSWORD, "/"), host_key="any").connect() as system,
        pytest.raises((Unavailable, Misconfigured)),
        system.write(f"{folder}/out.csv") as stream,
    ):
        stream.write(bytes(100_000))
    assert ((folder / "out.csv").read_text(), names(folder)) == ("old", ["out.csv"])


@pytest.mark.parametrize("moment", ["before the other", "after the other"])
def test_of_two_writers_that_add_to_one_file_at_once_one_must_try_again(folder, sftp_server, moment):
    (folder / "out.csv").write_text("old")
    path, location = f"{folder}/out.csv", files.locate(sftp_server.url(folder))
    with location.connect() as one, location.connect() as other, one.lock(path), other.lock(path):
        late = other.write(path)
        if moment == "before the other":
            late.__enter__().write(b"old two")
        with one.write(path) as stream:
            stream.write(b"old one")
        if moment == "after the other":
            late.__enter__().write(b"old two")
        with pytest.raises(Unavailable, match="changed"):
            late.__exit__(None, None, None)
    assert ((folder / "out.csv").read_text(), names(folder)) == ("old one", ["out.csv"])


def test_a_server_that_cannot_replace_a_file_in_one_step_loses_nothing(folder, tmp_path, monkeypatch):
    def dying_rename(client, source, target):
        rename(client, source, target)
        own.stop()

    (folder / "out.csv").write_text("id\n1\n")
    rename, context = paramiko.SFTPClient.rename, instance()
    with running_sshd(tmp_path / "sshd", "internal-sftp -P posix-rename,fsync") as own:
        sink = files.write(own.url(folder / "out.csv"), if_exists="append")
        with monkeypatch.context() as patch, pytest.raises(Unavailable):
            patch.setattr(paramiko.SFTPClient, "rename", dying_rename)
            run(sink, context, rows(2))
        assert not (folder / "out.csv").exists()
        own.start()
        run(sink, context, rows(2))
    assert ((folder / "out.csv").read_text(), names(folder)) == ("id\n1\n2\n", ["out.csv"])
