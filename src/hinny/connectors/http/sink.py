"""Sends each group as one JSON request, and splits a refused group until the bad records stand alone."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from hinny.connectors.http import idempotency
from hinny.connectors.http.client import Client, Values
from hinny.connectors.http.encoding import dig, encode_json
from hinny.connectors.http.response import NotFound, Response, ServerError, StatusError
from hinny.model.errors import BadRecord, Misconfigured, OutcomeUnknown, Unavailable, UsageError
from hinny.model.record import Record
from hinny.model.sink import Sink

_UNSENT = object()
# When every record of a larger group fails on its own with a server error, the service is at fault.
_MOST_ALL_BAD = 3


def write(
    client: Client | str,
    path: str = "",
    /,
    *,
    method: str = "POST",
    wrap: str | None = None,
    results: str | None = None,
    error: str | Callable[[Any], object] | None = None,
    params: Values | None = None,
    headers: Values | None = None,
    **values: Any,
) -> Sink:
    """A sink that sends a group as a JSON array, or as `{wrap: [...]}`.

    `results` is the dotted path of the list in the answer that has an entry for each record. `error` is the
    field of an entry, or a function of it, that gives the message if that record was refused.
    """
    client = Client(client) if isinstance(client, str) else client
    if method.upper() not in ("POST", "PUT", "PATCH", "DELETE"):
        raise UsageError(f"A sink's method is POST, PUT, PATCH or DELETE, not {method!r}.")
    client.url_for(path, values)
    return _BulkSink(client, method, path, values, params, dict(headers or {}), wrap, results, error)


@dataclass(repr=False, eq=False)
class _BulkSink(Sink):
    client: Client
    method: str
    path: str
    values: Values
    params: Values | None
    headers: dict[str, Any]
    wrap: str | None
    results: str | None
    error: str | Callable[[Any], object] | None
    #: Of groups that an outage cut short, what is settled already, so that it is not sent again.
    unfinished: dict[str, list[Any]] = field(default_factory=dict)
    name: str = "post"

    def write(self, payloads: list[Any], records: Sequence[Record]) -> list[Any]:
        key = idempotency.next_key()
        outcomes = self.unfinished.pop(key or "", None) or [_UNSENT] * len(payloads)
        bodies: dict[int, bytes] = {}
        for position, payload in enumerate(payloads):
            try:
                bodies[position] = encode_json(payload)
            except BadRecord as error:
                outcomes[position] = error
        try:
            self._send_all(bodies, outcomes, key)
        except Unavailable as outage:
            if key:
                self.unfinished[key] = outcomes
            outage.maybe_sent |= any(not _is_open(outcomes[position]) for position in bodies)
            raise
        return outcomes

    def _send_all(self, bodies: dict[int, bytes], outcomes: list[Any], key: str | None) -> None:
        def send(part: list[int], *, provokes_errors: bool) -> None:
            if not any(_is_open(outcomes[position]) for position in part):
                return
            if all(_is_open(outcomes[position]) for position in part):
                part_key = key if len(part) == len(bodies) else key and f"{key}-{part[0]}-{part[-1]}"
                try:
                    response = self._request(
                        [bodies[position] for position in part], part_key, provokes_errors
                    )
                except StatusError as refusal:
                    if len(part) == 1:
                        outcomes[part[0]] = refusal
                        return
                    provokes_errors |= isinstance(refusal, ServerError)
                else:
                    for position, outcome in zip(part, self._outcomes(response, len(part)), strict=True):
                        outcomes[position] = outcome
                    return
            send(part[: len(part) // 2], provokes_errors=provokes_errors)
            send(part[len(part) // 2 :], provokes_errors=provokes_errors)

        send(list(bodies), provokes_errors=False)
        blamed = [position for position in bodies if isinstance(outcomes[position], ServerError)]
        if len(blamed) == len(bodies) > _MOST_ALL_BAD:
            raise Unavailable(str(outcomes[blamed[0]]), maybe_sent=True)

    def _request(self, bodies: list[bytes], key: str | None, provokes_errors: bool) -> Response:
        body = b"[" + b",".join(bodies) + b"]"
        if self.wrap:
            body = b"{" + encode_json(self.wrap) + b":" + body + b"}"
        try:
            response = self.client.request(
                self.method,
                self.path,
                path_params=self.values,
                params=self.params,
                headers={"content-type": "application/json", **self.headers},
                body=body,
                allow=(500,) if provokes_errors else (),
                idempotency_key=key,
            )
        except NotFound as error:
            raise Misconfigured(str(error)) from None
        if response.status == 500:
            raise ServerError(response.summary(), response)
        return response

    def _outcomes(self, response: Response, count: int) -> list[Any]:
        try:
            answer = response.json(decimals=self.client.decimals)
        except StatusError:
            answer = None
        entries = dig(answer, self.results) if self.results else answer
        if isinstance(entries, list) and len(entries) == count and (self.error or response.status != 207):
            return [self._outcome(entry) for entry in entries]
        if self.results or self.error or response.status == 207:
            unknown = OutcomeUnknown(
                f"{response.summary()}. That does not say what became of each of the {count} records. "
                "Check results= and error=."
            )
            return [copy.copy(unknown) for _ in range(count)]
        return [None] * count

    def _outcome(self, entry: Any) -> Any:
        problem = self.error(entry) if callable(self.error) else dig(entry, self.error or "error")
        return BadRecord(f"The service refused the record: {problem}") if problem else entry


def _is_open(outcome: object) -> bool:
    return outcome is _UNSENT or isinstance(outcome, ServerError)
