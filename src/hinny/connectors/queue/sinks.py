"""Sinks that send a message for each record, and put its id in `record.vars[step_name]`."""

from __future__ import annotations

import copy
import uuid
from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

from hinny.connectors.encoding import encode_json
from hinny.connectors.queue.broker import Broker, as_broker
from hinny.connectors.queue.message import Message, check_header_names, compose
from hinny.masking.secrets import scrub
from hinny.model.errors import BadRecord
from hinny.model.record import Record
from hinny.model.sink import Sink, SinkContext

Headers = Mapping[str, Any] | Callable[[Any], Mapping[str, Any]]


def publish(
    broker: Broker | str,
    queue: str,
    *,
    headers: Headers | None = None,
    content_type: str | None = None,
    exchange: str | None = None,
) -> Sink:
    """Sends each payload: text and bytes as they are, and anything else as JSON.

    After a crash a message may be sent twice, with the same id. `headers` may be a function of the payload.
    """
    return _Publisher(as_broker(broker), queue, exchange, headers or {}, content_type)


def dead_letters(broker: Broker | str, queue: str, *, exchange: str | None = None) -> Sink:
    """Sends a JSON message for each failed record, with its error and its payload."""
    return _DeadLetters(as_broker(broker), queue, exchange, {}, None)


class _Publisher(Sink):
    name = "publish"
    adds = True

    def __init__(
        self, broker: Broker, queue: str, exchange: str | None, headers: Headers, content_type: str | None
    ) -> None:
        if not callable(headers):
            check_header_names(headers)
        self._broker, self._destination = broker, broker.destination(queue, exchange)
        self._headers, self._content_type = headers, content_type
        self._context = SinkContext()
        address, path = broker.address, "/".join(filter(None, [broker.address.vhost, exchange, queue]))
        self.target = f"{address.protocol}://{address.host}:{address.port}/{path}"

    def probe(self) -> str:
        return self._broker.probe()

    def open(self, context: SinkContext) -> Sink:
        opened = copy.copy(self)
        opened._context = context
        return opened

    def write(self, payloads: list[Any], records: Sequence[Record]) -> list[Any]:
        outcomes: list[Any] = []
        messages = []
        for payload, record in zip(payloads, records, strict=True):
            try:
                messages.append(self._message(payload, record))
                outcomes.append(messages[-1].id)
            except Exception as error:  # headers= may be the user's function.
                outcomes.append(error)
        if messages:
            self._broker.deliver(self._destination, messages)
        return outcomes

    def commit(self) -> None:
        self._broker.close()

    abort = commit

    def _message(self, payload: Any, record: Record) -> Message:
        return compose(
            payload,
            id=record.key or str(uuid.uuid4()),
            headers=self._headers(payload) if callable(self._headers) else self._headers,
            content_type=self._content_type,
            max_bytes=self._broker.max_message_bytes,
        )


class _DeadLetters(_Publisher):
    name = "dead_letters"
    adds = False
    accept_policy = "only_failures"

    def _message(self, payload: Any, record: Record) -> Message:
        step, kind, said, at = record.errors[0][:4] if record.errors else ("", "", "", 0.0)
        letter = {
            "job": self._context.job,
            "instance_id": self._context.instance_id,
            "record_number": record.number,
            "source": record.source and scrub(str(record.source)),
            "step": step,
            "error_type": kind,
            "error": said.encode(errors="replace").decode(),
            "failed_at": datetime.fromtimestamp(at, UTC),
        }
        try:
            return super()._message({**letter, "payload": payload}, record)
        except BadRecord:
            # What made the record fail must not also cost it its letter.
            try:
                shown = encode_json(payload).decode()
            except BadRecord:
                shown = ascii(payload)
            excerpt = {"payload": shown[: self._broker.max_message_bytes // 8], "payload_is_excerpt": True}
            return super()._message({**letter, **excerpt}, record)
