"""The client that steps call, and that the source and the sinks are given."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import fields
from itertools import chain
from typing import Any, Self

from hinny.connectors.encoding import encode_json
from hinny.connectors.http.transport import Transport
from hinny.connectors.network import FilePath, not_repeatable, note_write
from hinny.connectors.salesforce.api import Api, parsed
from hinny.connectors.salesforce.errors import Outcome
from hinny.connectors.salesforce.ingest import ingest
from hinny.connectors.salesforce.login import Login, secure_origin
from hinny.connectors.salesforce.reading import first_page, pages
from hinny.connectors.salesforce.records import ID
from hinny.connectors.salesforce.saving import Saving, Target
from hinny.connectors.salesforce.soql import Outline, bind, check_name
from hinny.model.call import current_call, is_trial
from hinny.model.durations import Duration, seconds
from hinny.model.errors import BadRecord, HinnyError, OutcomeUnknown, Unavailable, UsageError

Values = Mapping[str, Any]

_MAX_ANSWER_BYTES = 256 * 2**20


class Client:
    """One org. Define it once, beside the job: it signs in on first use and is thread-safe.

    It signs in by JWT if it has a key, else by client credentials if it has a secret, else by password.
    """

    def __init__(
        self,
        url: str | None,
        *,
        client_id: str | None = None,
        client_secret: str | None = None,
        username: str | None = None,
        key_file: FilePath | None = None,
        private_key: str | None = None,
        audience: str | None = None,
        password: str | None = None,
        security_token: str | None = None,
        assignment_rules: bool | str = False,
        version: str = "64.0",
        timeout: Duration = "10m",
        patience: Duration = "5m",
        ca_file: FilePath | None = None,
    ) -> None:
        known = re.fullmatch(r"v?(\d\d+)(\.0)?", str(version))
        if not known or int(known[1]) < 47:
            raise UsageError(f'version={version!r}: give an API version from "47.0" up.')
        if not (isinstance(assignment_rules, bool) or ID.fullmatch(str(assignment_rules))):
            raise UsageError(f"assignment_rules= is True, False or a rule's Id, not {assignment_rules!r}.")
        self.url = secure_origin(url) if url else None
        #: Seconds for which a read waits out an outage, where no engine is there to do so.
        self.patience = seconds(patience, "patience")
        login = Login(
            origin=self.url,
            client_id=client_id,
            client_secret=client_secret,
            username=username,
            key_file=key_file,
            private_key=private_key,
            audience=audience,
            password=password,
            security_token=security_token,
        )
        transport = Transport(
            timeout=seconds(timeout, "timeout"), ca_file=ca_file, max_bytes=_MAX_ANSWER_BYTES
        )
        self.api = Api(login, transport, f"{known[1]}.0", assignment_rules)

    @classmethod
    def from_environment(cls, prefix: str = "SALESFORCE", **options: Any) -> Self:
        """Reads SALESFORCE_URL, SALESFORCE_CLIENT_ID and so on, each named after its option."""
        names = [field.name for field in fields(Login) if field.name != "origin"]
        given = {name: os.environ.get(f"{prefix}_{name.upper()}") for name in names}
        return cls(os.environ.get(f"{prefix}_URL"), **{**given, **options})

    def __repr__(self) -> str:
        return f"salesforce.Client({self.url!r})"

    def query(
        self, soql: str, params: Values | None = None, *, include_deleted: bool = False, bulk: bool = False
    ) -> Iterator[dict[str, Any]]:
        """All the records, fetched as they are asked for. Each :name is replaced from `params`."""
        text = bind(soql, params or {})
        return chain.from_iterable(
            pages(self.api, text, include_deleted=include_deleted, bulk=bulk, patience=self._patience())
        )

    def probe(self, object: str | None = None, field: str | None = None) -> str:
        """Tries the login, and whether this user sees the object and its field."""
        origin = self.api.session().origin
        if object:
            self.api.field_type(object, field or "Id", 0)
        return f"{origin}: {f'the object {object}' if object else 'logged in'}"

    def query_one(self, soql: str, params: Values | None = None) -> dict[str, Any] | None:
        """The only record, or None. Several are an error."""
        records = self.query(soql, params)
        first = next(records, None)
        if next(records, None) is not None:
            raise BadRecord("The query found more than one record. If any of them will do, add LIMIT 1.")
        return first

    def count(self, soql: str, params: Values | None = None) -> int:
        """How many records a query finds, such as SELECT COUNT() FROM Contact."""
        page = first_page(self.api, "query", bind(soql, params or {}), self._patience())
        if page["records"] and Outline(soql).is_count:
            # COUNT(Id) gives one row, which holds the number.
            return next(int(value) for name, value in page["records"][0].items() if name != "attributes")
        return int(page["totalSize"])

    def create(self, object: str, record: Any) -> str:
        """Returns the new Id. Inside a step, it makes that call of the step at-most-once."""
        return self._one("create", object, record)

    def update(self, object: str, record: Any) -> str:
        return self._one("update", object, record)

    def upsert(self, object: str, record: Any, *, key: str) -> str:
        return self._one("upsert", object, record, key)

    def delete(self, id: str) -> None:
        self._one("delete", None, id)

    def save(
        self,
        operation: str,
        object: str | None,
        records: Iterable[Any],
        *,
        key: str | None = None,
        bulk: bool = False,
    ) -> list[Outcome]:
        """Creates, updates, upserts or deletes any number of records, and returns an `Outcome` for each.

        A refused record does not raise: its outcome has the error.
        """
        if isinstance(records, Mapping | str):
            raise UsageError("save takes a list of records.")
        target = Target(operation, object, key, bulk)
        target.check(self.api)
        saving = Saving(self.api, target, list(records))
        if is_trial():
            return [each or Outcome("") for each in saving.outcomes]
        if operation == "create":
            return _create(saving)
        try:
            if bulk:
                ingest(saving, {})
            return saving.run()
        finally:
            if any(each and each.success for each in saving.outcomes):
                note_write()

    def describe(self, object: str) -> dict[str, Any]:
        return self.api.describe(check_name(object, "an object"), self._patience())

    def request(self, method: str, path: str, json: Any = None) -> Any:
        """Any other REST call. `path` lies under the version's root, unless it starts with a slash."""
        is_write = method.upper() not in ("GET", "HEAD")
        if is_write and is_trial():
            return None
        response = self.api.send(method.upper(), path, None if json is None else encode_json(json))
        if is_write:
            note_write()
        return parsed(response)

    def close(self) -> None:
        """Closes the idle connections. The client can be used again."""
        self.api.transport.close()

    def _patience(self) -> float:
        return 0 if current_call.get() else self.patience

    def _one(self, operation: str, object: str | None, record: Any, key: str | None = None) -> str:
        (outcome,) = self.save(operation, object, [record], key=key)
        if outcome.error:
            raise outcome.error
        return str(outcome.id)


def _create(saving: Saving) -> list[Outcome]:
    def made_any() -> bool:
        return any(
            each and (each.success or isinstance(each.error, OutcomeUnknown)) for each in saving.outcomes
        )

    with not_repeatable():
        try:
            outcomes = saving.run()
        except HinnyError as error:
            if not made_any():
                raise
            # Raising would lose the ids of those that were created.
            unsent = Outcome(error=Unavailable(f"The record was not sent. {error}"))
            outcomes = [each or unsent for each in saving.outcomes]
    if not made_any() and (call := current_call.get()):
        call.nothing_sent()
    return outcomes
