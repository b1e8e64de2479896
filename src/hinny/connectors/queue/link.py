"""What a connection to a broker can do, whichever protocol it speaks."""

from __future__ import annotations

import ssl
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Protocol

from hinny.connectors.network import FilePath, untrusted
from hinny.connectors.queue.message import Message
from hinny.masking.secrets import scrub
from hinny.model.errors import HinnyError, Misconfigured, Unavailable

Settlement = Literal["ack", "requeue", "reject"]
HEARTBEAT_SECONDS = 15


@dataclass(frozen=True, kw_only=True)
class Address:
    protocol: str
    tls: bool
    host: str
    port: int
    vhost: str | None
    user: str | None
    password: str = field(repr=False)
    timeout: float
    ca_file: FilePath | None
    cert_file: FilePath | None
    key_file: FilePath | None

    def __str__(self) -> str:
        return f"The broker at {self.host}:{self.port}"

    def unreachable(self, cause: BaseException) -> HinnyError:
        if isinstance(cause, ssl.SSLCertVerificationError):
            return untrusted(self, cause)
        if isinstance(cause, ssl.SSLError) and "VERSION" in str(cause):
            return Misconfigured(f"{self} does not speak TLS on that port.")
        return Unavailable(f"{self} cannot be reached ({scrub(str(cause) or type(cause).__name__)}).")


class Destination(NamedTuple):
    #: A queue or, with an exchange, a routing key.
    name: str
    exchange: str | None = None


class Link(Protocol):
    """Used by one thread at a time, but for `wake`. After an error, it is closed and not used again."""

    def check(self, destination: Destination) -> None:
        """Raises, having sent nothing, if the connection is known to be lost or the destination is wrong."""

    def publish(self, destination: Destination, messages: Sequence[Message]) -> None:
        """Returns once the broker has stored them all."""

    def subscribe(self, queue: str, prefetch: int, deliver: Callable[[Message], None]) -> None: ...

    def pump(self, seconds: float) -> None:
        """Lets messages arrive, until `wake` or for this long at most."""

    def wake(self) -> None: ...

    def settle(self, tags: Sequence[Any], settlement: Settlement) -> None:
        """Returns once the broker has heard it."""

    def close(self) -> None: ...
