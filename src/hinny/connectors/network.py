"""What the connectors that talk to services share: TLS, waiting out outages, and at-most-once calls."""

from __future__ import annotations

import logging
import os
import ssl
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any, TypeVar
from urllib.parse import unquote, urlsplit

from hinny.masking.secrets import register
from hinny.model.call import current_call
from hinny.model.errors import HinnyError, Misconfigured, OutcomeUnknown, Unavailable, UsageError

FilePath = str | os.PathLike[str]
T = TypeVar("T")

_log = logging.getLogger("hinny.connectors")


class MaybeOutage(Unavailable):
    """The service may be at fault, or this record. The step's other calls show the engine which."""

    maybe_outage = True


def split_url(
    url: str, ports: Mapping[str, int], form: str, user: str | None, password: str | None
) -> tuple[str, str, int, str, str, str]:
    """The scheme, host, port, path, user and password. `ports` has the usual one for each allowed scheme."""
    with suppress(ValueError, TypeError):
        parts = urlsplit(url)
        scheme = parts.scheme.replace("+ssl", "s")
        if scheme in ports and parts.hostname and not (parts.query or parts.fragment or "@" in parts.path):
            register(password := password or unquote(parts.password or ""))
            port, user = parts.port or ports[scheme], user or unquote(parts.username or "")
            return scheme, parts.hostname, port, unquote(parts.path[1:]), user, password
    # The URL is not shown, since there is no telling which part of it is the password.
    raise UsageError(f"{form}. Escape any / ? # in the password, or pass password=.")


def tls_context(
    ca_file: FilePath | None = None, cert_file: FilePath | None = None, key_file: FilePath | None = None
) -> ssl.SSLContext:
    """Verifies the server's certificate and name, against `ca_file` or else the system's authorities."""
    reading = ca_file
    try:
        context = ssl.create_default_context(cafile=ca_file and os.fspath(ca_file))
        if reading := cert_file:
            context.load_cert_chain(reading, key_file, password="")
    except OSError as error:
        raise Misconfigured(f"The certificate file {reading} cannot be used: {error}") from None
    return context


def untrusted(server: object, error: ssl.SSLCertVerificationError) -> Misconfigured:
    return Misconfigured(
        f"{server} has a certificate that is not trusted ({error.verify_message}). "
        "If a private authority signed it, pass ca_file=."
    )


def pauses(first: float, longest: float) -> Iterator[float]:
    """Seconds to wait between attempts, each twice the last."""
    while True:
        yield first
        first = min(first * 2, longest)


def may_pass(error: HinnyError) -> bool:
    return isinstance(error, Unavailable) or getattr(error, "maybe_outage", False)


def patiently(call: Callable[[], T], patience: float, when: Callable[[Any], bool] = may_pass) -> T:
    """Calls again for up to `patience` seconds, where no engine is there to do so. `when` picks errors."""
    deadline, waits = time.monotonic() + patience, pauses(0.25, 15)
    while True:
        try:
            return call()
        except HinnyError as error:
            wait = max(next(waits), getattr(error, "retry_after", None) or 0)
            if not when(error) or time.monotonic() + wait > deadline:
                raise
            _log.warning("%s Trying again in %.1f s.", error, wait)
        time.sleep(wait)


@contextmanager
def blaming_no_record(*, maybe_sent: bool = False) -> Iterator[None]:
    """For calls that no record can have made fail, such as a login: what may be an outage is one."""
    try:
        yield
    except Unavailable as outage:
        if not getattr(outage, "maybe_outage", False):
            raise
        raise Unavailable(str(outage), retry_after=outage.retry_after, maybe_sent=maybe_sent) from None


def note_write() -> None:
    """Once a write has been made, an at-most-once step must not be called again, whatever follows."""
    if call := current_call.get():
        call.took_effect()


@contextmanager
def not_repeatable() -> Iterator[None]:
    """Marks the step's call under way, if there is one, as not to be made again.

    The mark is taken back if the block raises one of our errors that says that nothing was taken.
    """
    call = current_call.get()
    if call:
        call.at_most_once()
    try:
        yield
    except HinnyError as error:
        if call and not isinstance(error, OutcomeUnknown) and not getattr(error, "maybe_sent", False):
            call.nothing_sent()
        raise
