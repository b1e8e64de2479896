"""What the connectors that talk to services share: TLS, waiting out outages, and at-most-once marks."""

from __future__ import annotations

import ipaddress
import logging
import os
import ssl
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from hinny.model.call import current_call
from hinny.model.errors import HinnyError, Misconfigured, OutcomeUnknown, Unavailable

File = str | os.PathLike[str]
T = TypeVar("T")

_log = logging.getLogger("hinny.connectors")


def is_loopback(host: str | None) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return False


def tls_context(
    ca_file: File | None = None, cert_file: File | None = None, key_file: File | None = None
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


def patiently(call: Callable[[], T], patience: float) -> T:
    """Calls again through an outage of up to `patience` seconds, where no engine is there to do so."""
    deadline, pause = time.monotonic() + patience, 0.25
    while True:
        try:
            return call()
        except Unavailable as outage:
            wait = max(pause, outage.retry_after or 0)
            if outage.maybe_sent or time.monotonic() + wait > deadline:
                raise
            _log.warning("%s Trying again in %.1f s.", outage, wait)
        time.sleep(wait)
        pause = min(pause * 2, 15)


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
