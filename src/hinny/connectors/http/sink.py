"""Sends each group as one JSON request, and splits a refused group until the bad records stand alone."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from hinny.connectors.encoding import decode_json, encode_json
from hinny.connectors.http.client import Client, Values
from hinny.connectors.http.response import NotFound, Response, StatusError, dig
from hinny.connectors.http.urls import shown
from hinny.connectors.idempotency import next_key
from hinny.connectors.network import may_pass
from hinny.model.call import current_group
from hinny.model.errors import BadRecord, HinnyError, Misconfigured, OutcomeUnknown, Unavailable, UsageError
from hinny.model.record import Record
from hinny.model.sink import Sink


def write(
    client: Client | str,
    path: str = "",
    /,
    *,
    method: str = "POST",
    wrap: str | None = None,
    results: str | None = None,
    error: str | Callable[[Any], object] | None = None,
    match: str | None = None,
    params: Values | None = None,
    headers: Values | None = None,
    **values: Any,
) -> Sink:
    """A sink that sends a group as a JSON array, or as `{wrap: [...]}`.

    `results` is the dotted path of the list in the answer that has an entry for each record. `error` is the
    field of an entry, or a function of it, that gives the message if that record was refused. `match` is
    the field that a record shares with its entry, for a service that answers in another order.
    """
    client = Client(client) if isinstance(client, str) else client
    if method.upper() not in ("POST", "PUT", "PATCH", "DELETE"):
        raise UsageError(f"A sink's method is POST, PUT, PATCH or DELETE, not {method!r}.")
    if "{match}" in path:
        values, match = {**values, "match": match}, None
    client.url_for(path, values)
    return _BulkSink(client, method, path, values, params, dict(headers or {}), wrap, results, error, match)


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
    match: str | None
    #: Of groups that an outage cut short, the outcomes so far, so that those records are not sent again.
    unfinished: dict[str | None, dict[int, Any]] = field(default_factory=dict)
    name: str = "post"
    adds = True

    def __post_init__(self) -> None:
        self.target = f"{self.method.upper()} {shown(self.client.url_for(self.path, self.values))}"

    def probe(self) -> str:
        return self.client.probe(self.client.url_for(self.path, self.values, self.params))

    def write(self, payloads: list[Any], records: Sequence[Record]) -> list[Any]:
        key, bodies, unsendable = next_key(), {}, {}
        for position, payload in enumerate(payloads):
            try:
                bodies[position] = self._body(payload)
            except BadRecord as error:
                unsendable[position] = error
        is_resumed, outcomes = key in self.unfinished, self.unfinished.pop(key, {})
        is_repeat = (group := current_group()) is not None and group.maybe_sent

        def send(part: list[int]) -> None:
            if all(position in outcomes for position in part):
                return
            if not any(position in outcomes for position in part):
                part_key = key if len(part) == len(bodies) else key and f"{key}-{part[0]}-{part[-1]}"
                try:
                    sent = self._send([bodies[position] for position in part], part_key)
                    outcomes.update(zip(part, sent, strict=True))
                    return
                except StatusError as error:
                    # A part that may have been stored is not halved, since its halves have other keys.
                    if error.maybe_outage and not is_resumed:
                        raise
                    if error.status == 409 and is_repeat:
                        unknown = OutcomeUnknown(f"{error}. It may still be at work on an earlier attempt.")
                        outcomes.update(dict.fromkeys(part, unknown))
                        return
                    if error.maybe_outage or len(part) == 1:
                        outcomes.update(dict.fromkeys(part, error))
                        return
            send(part[: len(part) // 2])
            send(part[len(part) // 2 :])

        try:
            send(list(bodies))
        except HinnyError as error:
            if not (outcomes and may_pass(error)):
                raise
            if key:
                self.unfinished[key] = outcomes
            # Some records have their outcome, so the group must not fail as a whole.
            wait = getattr(error, "retry_after", None)
            raise Unavailable(str(error), retry_after=wait, maybe_sent=True) from None
        return [outcome for _, outcome in sorted((outcomes | unsendable).items())]

    def _body(self, payload: Any) -> bytes:
        body = encode_json(payload)
        if self.match and dig(decode_json(body), self.match) is None:
            raise BadRecord(f"The record has no {self.match}, by which match= finds its answer.")
        return body

    def _send(self, bodies: list[bytes], key: str | None) -> list[Any]:
        array = b"[" + b",".join(bodies) + b"]"
        try:
            response = self.client.request(
                self.method,
                self.path,
                path_params=self.values,
                params=self.params,
                headers={"content-type": "application/json", **self.headers},
                body=b"{%b:%b}" % (encode_json(self.wrap), array) if self.wrap else array,
                idempotency_key=key,
            )
        except NotFound as error:
            raise Misconfigured(str(error)) from None
        return self._outcomes(response, array, len(bodies))

    def _outcomes(self, response: Response, array: bytes, count: int) -> list[Any]:
        def unknown(advice: str) -> OutcomeUnknown:
            return OutcomeUnknown(f"{summary}. That does not say what became of this record. {advice}.")

        try:
            answer = response.json(decimals=self.client.decimals)
        except StatusError:
            answer = None
        entries, summary = dig(answer, self.results) if self.results else answer, response.summary()
        if isinstance(entries, list) and (self.error or response.status != 207):
            sent = decode_json(array, decimals=self.client.decimals)
            if self.match:
                found = _matched(sent, entries, self.match)
                lost = f"It has no entry of its own with the same {self.match}"
                return [unknown(lost) if entry is None else self._outcome(entry) for entry in found]
            if len(entries) == count:
                if name := _out_of_order(sent, entries):
                    return [unknown(f'Its entries are in another order: pass match="{name}"') for _ in sent]
                return [self._outcome(entry) for entry in entries]
        if self.results or self.error or self.match or response.status == 207 or _tells_of_errors(answer):
            return [unknown("Check results=, error= and match=") for _ in range(count)]
        return [None] * count

    def _outcome(self, entry: Any) -> Any:
        problem = self.error(entry) if callable(self.error) else dig(entry, self.error or "error")
        return BadRecord(f"The service refused the record: {problem}") if problem else entry


def _matched(sent: list[Any], entries: list[Any], name: str) -> list[Any]:
    """Each record's entry, or None. Ids are compared as text, since a service may answer "7" with 7."""
    by_id = defaultdict(list)
    for entry in entries:
        by_id[str(dig(entry, name))].append(entry)
    ids = [str(dig(record, name)) for record in sent]
    theirs = {id: iter(by_id[id]) for id, count in Counter(ids).items() if len(by_id[id]) == count}
    return [next(theirs[id]) if id in theirs else None for id in ids]


def _out_of_order(sent: list[Any], entries: list[Any]) -> str | None:
    """A field whose values the entries give back in other places, unless an id shows the order is right."""
    displaced = None
    for name in sorted({name for entry in entries if isinstance(entry, dict) for name in entry}):
        own = [str(dig(record, name)) for record in sent]
        back = {at: str(value) for at, entry in enumerate(entries) if (value := dig(entry, name)) is not None}
        if any(own[at] != value for at, value in back.items()):
            displaced = displaced or (name if Counter(back.values()) <= Counter(own) else None)
        elif len(set(back.values())) == len(sent):
            return None
    return displaced


def _tells_of_errors(answer: Any) -> bool:
    """Whether the answer, or an entry of a list in it, has a field for errors that is not empty."""
    lists = answer.values() if isinstance(answer, dict) else [answer]
    entries = [answer, *(entry for each in lists if isinstance(each, list) for entry in each)]
    return any(dig(entry, name) for entry in entries for name in ("error", "errors", "failed", "failures"))
