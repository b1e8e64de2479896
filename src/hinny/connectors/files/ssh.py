"""Logging in to an SSH server whose host key has been checked."""

import base64
import logging
import os
import socket
from typing import Any

import paramiko
from paramiko.hostkeys import HostKeys

from hinny.connectors.files.servers import SftpServer
from hinny.model.errors import Misconfigured, Unavailable

# paramiko logs a traceback for each lost connection, which is raised as an error here anyway.
_LOG = "hinny.files.paramiko"
logging.getLogger(_LOG).addHandler(logging.NullHandler())
logging.getLogger(_LOG).propagate = False


class _Trust(paramiko.MissingHostKeyPolicy):
    """Judges the server's key, before any credential is sent.

    paramiko's own reader of known_hosts raises at a marked line, and keeps one key of each type for a host.
    """

    def __init__(self, server: SftpServer) -> None:
        self._server = server
        self._host = server.host.lower() if server.port == 22 else f"[{server.host.lower()}]:{server.port}"
        self._file = server.known_hosts or os.path.expanduser("~/.ssh/known_hosts")
        self._known: dict[str, str] = {}
        self._revoked: set[str] = set()
        if server.host_key is None:
            for path in [self._file] if server.known_hosts else [self._file, "/etc/ssh/ssh_known_hosts"]:
                self._read(path)

    def _read(self, path: str) -> None:
        try:
            with open(path, encoding="utf-8-sig", errors="replace") as file:
                entries = [fields for line in file if len(fields := line.split()) >= 3]
        except FileNotFoundError:
            return
        except OSError as error:
            raise Misconfigured(f"{path} cannot be read: {error.strerror}.") from None
        for fields in entries:
            if fields[0] == "@revoked":
                self._revoked.update(fields[3:4])
            elif not fields[0].startswith("#") and any(map(self._is_host, fields[0].split(","))):
                self._known[fields[2]] = fields[1]

    def _is_host(self, name: str) -> bool:
        if not name.startswith("|1|"):
            return name.lower() == self._host
        try:
            return (
                len(base64.b64decode(name.split("|")[2])) == 20
                and HostKeys.hash_host(self._host, name) == name
            )
        except ValueError:
            return False

    def transport(self, connection: Any, **options: Any) -> paramiko.Transport:
        """A transport that asks first for a type of key that is known for this server."""
        transport = paramiko.Transport(connection, **options)
        # Otherwise two small packets in a row wait 40 ms for each other.
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        security, known = transport.get_security_options(), set(self._known.values())
        security.key_types = sorted(
            security.key_types, key=lambda kind: ("ssh-rsa" if kind.startswith("rsa-") else kind) not in known
        )
        return transport

    def missing_host_key(self, client: paramiko.SSHClient, hostname: str, key: paramiko.PKey) -> None:
        server, pinned = self._server, self._server.host_key
        offered = f"{key.get_name()} key {key.fingerprint}"
        if key.get_base64() in self._revoked:
            raise Misconfigured(f"{server.url} offers the {offered}, which known_hosts lists as revoked.")
        if key.get_base64() in self._known or (pinned or "").rstrip("=") in ("any", key.fingerprint):
            return
        trust = f'pass host_key="{key.fingerprint}"'
        if not pinned:
            forget = f"`ssh-keygen -R '{self._host}' -f {self._file}` and " if self._known else ""
            trust += f", or run {forget}`ssh-keyscan -p {server.port} {server.host} >> {self._file}`"
        if pinned or self._known:
            problem = f"The host key of {server.url} has changed, so this may be another machine."
        else:
            problem = f"The host key of {server.url} is unknown."
        raise Misconfigured(f"{problem} It offers the {offered}. If its owner confirms that key, {trust}.")


def _private_key(server: SftpServer) -> paramiko.PKey | None:
    if server.key_file is None:
        return None
    passphrase: Any = server.passphrase.encode() if server.passphrase else None
    try:
        return paramiko.PKey.from_path(server.key_file, passphrase)
    except OSError as error:
        raise Misconfigured(f"key_file={server.key_file!r} cannot be read: {error.strerror}.") from None
    except (ValueError, TypeError, paramiko.SSHException, paramiko.pkey.UnknownKeyType):
        raise Misconfigured(
            f"key_file={server.key_file!r} is not a private key in OpenSSH or PEM form, or passphrase= is "
            "missing or wrong."
        ) from None


def log_in(server: SftpServer) -> paramiko.SSHClient:
    """With neither a password nor a key file, it tries the agent's keys and those in ~/.ssh."""
    key, trust = _private_key(server), _Trust(server)
    search = key is None and server.password is None
    client = paramiko.SSHClient()
    client.set_log_channel(_LOG)
    client.set_missing_host_key_policy(trust)
    try:
        client.connect(
            server.host,
            server.port,
            server.user,
            server.password,
            key,
            passphrase=server.passphrase,
            allow_agent=search,
            look_for_keys=search,
            timeout=server.timeout,
            banner_timeout=server.timeout,
            auth_timeout=server.timeout,
            channel_timeout=server.timeout,
            transport_factory=trust.transport,
        )
    except BaseException as error:
        client.close()
        if isinstance(error, OSError | EOFError | paramiko.SSHException):
            raise _why_not(server, error) from None
        raise
    return client


def _why_not(server: SftpServer, error: Exception) -> Exception:
    if isinstance(error, paramiko.ssh_exception.IncompatiblePeer):
        return Misconfigured(f"{server.url} offers only algorithms that are no longer safe: {error}.")
    # paramiko tells a refusal from a connection that broke during the login only in words.
    words = str(error).lower()
    if not any(sign in words for sign in ("timeout", "shut down", "eof")) and (
        isinstance(error, paramiko.AuthenticationException)
        or any(sign in words for sign in ("no authentication methods", "private key", "key, expected"))
    ):
        return Misconfigured(
            f"{server.url} refused the login. Check the user, and password=, key_file= or the SSH agent."
        )
    return Unavailable(
        f"{server.url} cannot be reached: {str(error).rstrip('.') or 'the connection was closed'}."
    )
