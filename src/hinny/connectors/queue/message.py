"""A message, on its way out or as it arrived."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from hinny.connectors.encoding import as_text, decode_json, encode_json
from hinny.model.errors import BadRecord, UsageError

BYTES = "application/octet-stream"
# All the headers of an AMQP message share one frame, of 128 KB.
_MAX_HEADER_BYTES = 60_000
_HEADER_NAME = re.compile(r"[\w.-]{1,128}", re.A)
#: STOMP has one set of names for a message's headers and for the protocol's own.
RESERVED = frozenset(
    (
        "destination",
        "receipt",
        "transaction",
        "content-length",
        "content-type",
        "message-id",
        "subscription",
        "ack",
    )
)


@dataclass(frozen=True)
class Message:
    body: bytes = field(repr=False)
    #: The same each time that the message is delivered. None if neither sender nor broker gave it one.
    id: str | None = None
    headers: Mapping[str, Any] = field(default_factory=dict, repr=False)
    content_type: str | None = None
    #: It was delivered before, and not acknowledged.
    redelivered: bool = False
    #: The connection that it came by, and its name there.
    delivery: tuple[object, Any] | None = field(default=None, repr=False, compare=False)

    @property
    def text(self) -> str:
        return self.body.decode("utf-8-sig")

    def json(self) -> Any:
        return decode_json(self.body)


def check_header_names(headers: Mapping[str, Any]) -> None:
    for name in headers:
        if not isinstance(name, str) or not _HEADER_NAME.fullmatch(name) or name in RESERVED:
            raise UsageError(f"{name!r} cannot be the name of a message's header.")


def compose(
    payload: Any, *, id: str, headers: Mapping[str, Any], content_type: str | None, max_bytes: int
) -> Message:
    """Text and bytes go as they are, and anything else as JSON."""
    check_header_names(headers)
    values = {name: as_text(value, name) for name, value in headers.items() if value is not None}
    try:
        if isinstance(payload, bytes | bytearray):
            body, usual = bytes(payload), BYTES
        elif isinstance(payload, str):
            body, usual = payload.encode(), "text/plain; charset=utf-8"
        else:
            body, usual = encode_json(payload), "application/json"
        said = "".join((*values, *values.values(), id, content_type or "")).encode()
    except UnicodeEncodeError:
        raise BadRecord("The message holds a character that UTF-8 has no form for.") from None
    if b"\0" in said or len(said) > _MAX_HEADER_BYTES or len(id.encode()) > 255:
        raise BadRecord(
            f"A message's headers hold no NUL character and at most {_MAX_HEADER_BYTES:,} bytes, its id 255."
        )
    if len(body) > max_bytes:
        raise BadRecord(
            f"The message is {len(body):,} bytes, and the limit is {max_bytes:,}. "
            "If the broker takes more, raise max_message_bytes=."
        )
    return Message(body, id, values, content_type or usual)
