"""The Salesforce connector: salesforce: in Mule 4, and sfdc: in Mule 3."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping
from datetime import date
from typing import Any

from hinny.connectors import salesforce
from hinny.connectors.salesforce.soql import literal
from hinny.model.errors import BadRecord, Misconfigured
from hinny.mule.compiler.compiler import Compiler, located
from hinny.mule.compiler.table import ERROR_TYPES, mule3, mule4
from hinny.mule.elements import tls
from hinny.mule.reading.markup import Node
from hinny.mule.runtime.documents import as_text, opened
from hinny.mule.runtime.event import Event, Processor
from hinny.mule.runtime.records import rows_of
from hinny.mule.runtime.spools import hold_items, in_groups

_LOGIN = "https://login.salesforce.com"
_CONFIGS = ("salesforce:sfdc-config", "sfdc:config", "sfdc:cached-basic-config")
_BY_PASSWORD = (
    "basic-connection",
    "cached-basic-connection",
    "oauth-user-pass-connection",
    "cached-oauth-user-pass-connection",
)
_BY_KEY = ("jwt-connection", "oauth-jwt-connection", "cached-oauth-jwt-connection")
_BY_SECRET = ("oauth-client-credentials-connection", "config-with-oauth-client-credentials-connection")
_STRING_OR_NAME = re.compile(r"\\.|'|(?<![\w:]):([A-Za-z_]\w*)")
_MOMENT = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{3}\+0000")
_NOT_SENT = salesforce.Outcome(error=BadRecord("It was not sent, since it had failed before."))
_WRITES = ("create", "update", "upsert", "delete")


def _classify(error: Exception) -> str:
    return "CONNECTIVITY" if isinstance(error, Misconfigured) else "INVALID_INPUT"


ERROR_TYPES["salesforce"] = ERROR_TYPES["sfdc"] = "SALESFORCE", _classify


@mule4.config(_CONFIGS[0])
@mule3.config(*_CONFIGS[1:])
def _config(compiler: Compiler, node: Node) -> salesforce.Client:
    login = node if compiler.version == 3 else node.need_child(*_BY_PASSWORD, *_BY_KEY, *_BY_SECRET)
    node.ignore("fetchAllApexSoapMetadata", "fetchAllApexRestMetadata", "readTimeout", "readTimeoutUnit")
    login.ignore(
        "readTimeout", "connectionTimeout", "connectionTimeoutUnit", "loginRequestTimeout", "apiVersion"
    )
    login.ignore(
        "disableSessionInvalidation", "maxEntries", "entryTtl", "expirationInterval", "timeObjectStore"
    )
    options: dict[str, Any] = {"ca_file": tls.files_for(compiler, login)["ca_file"]}
    url = login.fixed("url") or login.fixed("tokenEndpoint") or login.fixed("authorizationUrl")
    if login.name in _BY_SECRET:
        grant = login.child("oauth-client-credentials") or login
        url = grant.fixed("tokenUrl", url)
        options |= {"client_id": grant.fixed("clientId"), "client_secret": grant.secret("clientSecret")}
    elif login.name in _BY_KEY:
        login.ignore("keyStore", "storePassword", "certificateAlias", "audienceUrl")
        if not (key_file := compiler.properties.get("hinny.salesforce.keyFile")):
            raise login.refusal(
                "Java key stores are not read. Export the key as PEM: -D hinny.salesforce.keyFile=FILE"
            )
        options |= {
            "client_id": login.fixed("consumerKey"),
            "username": login.fixed("principal"),
            "key_file": key_file,
        }
    else:
        login.ignore("consumerKey", "consumerSecret")
        options |= {"username": login.fixed("username"), "password": login.secret("password")}
        options["security_token"] = login.secret("securityToken")
    return salesforce.Client(url or _LOGIN, **options)


def _inside(text: str, value: Any) -> str:
    """A value as it goes after this much of a query. Between quotes it cannot end the string."""
    if re.sub(r"\\.", "", text).count("'") % 2:
        return literal(as_text(value))[1:-1]
    return literal(value) if isinstance(value, date | list) else as_text(value)


def _query_text(compiler: Compiler, node: Node) -> Callable[[Event], str]:
    text = node.child_text("salesforce-query") if compiler.version == 4 else node.get("query")
    if not text:
        raise node.refusal(f"<{node.tag}> needs a query.")
    parts = list(compiler.expressions.parts(node, text.strip().removeprefix("dsql:")))
    params = compiler.expressions.fields(node, node.child_text("parameters"))

    def evaluate(event: Event) -> str:
        query, values = "", params(event)
        for part in parts:
            query += part if isinstance(part, str) else _inside(query, opened(part(event)))

        def fill(found: re.Match[str]) -> str:
            return _inside(query[: found.start()], values[found[1]]) if found[1] in values else found[0]

        return _STRING_OR_NAME.sub(fill, query) if values else query

    return evaluate


def _as_mule_has_it(row: dict[str, Any]) -> dict[str, Any]:
    for name, value in row.items():
        if isinstance(value, str) and value.endswith("+0000") and _MOMENT.fullmatch(value):
            row[name] = f"{value[:-5]}Z"
    return row


@mule4.processor("salesforce:query", "salesforce:query-all", "salesforce:query-single", harmless=True)
@mule3.processor(
    "sfdc:query", "sfdc:query-all", "sfdc:query-single", "sfdc:non-paginated-query", harmless=True
)
def _query(compiler: Compiler, node: Node) -> Processor:
    client, query = compiler.config(node, *_CONFIGS), _query_text(compiler, node)
    node.ignore("fetchSize", "readTimeout", "readTimeoutUnit")

    def run(event: Event) -> None:
        rows: Iterator[Any] = map(
            _as_mule_has_it, client.query(query(event), include_deleted=node.name == "query-all")
        )
        if node.name == "query-single":
            event.set_message(next(rows, {} if compiler.version == 4 else None))
        else:
            event.set_message(hold_items(rows))

    return run


def _fields(record: Any, object: str | None, *, is_csv: bool) -> Any:
    """As over SOAP, a null leaves a field alone, and fieldsToNull empties it."""
    if not isinstance(record, Mapping):
        return record
    if is_csv:
        return {name: cell for name, cell in record.items() if cell != ""}
    kept = {
        name: value
        for name, value in record.items()
        if value is not None and (name, value) != ("type", object)
    }
    for name, value in kept.items():
        if isinstance(value, Mapping):
            kept[name] = {key: item for key, item in value.items() if key != "type"}
    return {**dict.fromkeys(kept.pop("fieldsToNull", ())), **kept}


def _save(
    client: salesforce.Client, operation: str, object: str | None, key: str | None, records: list[Any]
) -> list[salesforce.Outcome]:
    if operation != "upsert" or str(key).lower() != "id":
        return client.save(operation, object, records, key=key if operation == "upsert" else None)
    # An upsert by Id creates the records that have none.
    known = [
        isinstance(each, Mapping) and any(str(name).lower() == "id" for name in each) for each in records
    ]
    answers = {
        has_id: iter(client.save("update" if has_id else "create", object, chosen))
        for has_id in (True, False)
        if (chosen := [each for each, its in zip(records, known, strict=True) if its == has_id])
    }
    return [next(answers[has_id]) for has_id in known]


def _item(outcome: salesforce.Outcome) -> dict[str, Any]:
    error = outcome.error
    said = {
        "statusCode": getattr(error, "code", None),
        "message": getattr(error, "message", str(error)) if error else None,
    }
    errors = [{**said, "fields": list(getattr(error, "fields", ()))}] if error else []
    result = {"id": outcome.id, "success": not error, "created": outcome.created, "errors": errors}
    return {
        "id": outcome.id,
        "successful": not error,
        **said,
        "exception": error and {"message": str(error)},
        "payload": result,
    }


def _operation(node: Node) -> str:
    return node.choice("operation", ("insert", "update", "upsert", "delete"), "insert").replace(
        "insert", "create"
    )


def _records_of(compiler: Compiler, node: Node) -> Callable[[Event], Any]:
    holder = node.child("objects", "object", "ids") if compiler.version == 3 else None
    texts = (
        node.child_text(name) for name in ("records", "record", "objects", "ids", "delete-ids", "s-objects")
    )
    text = holder.get("ref") if holder else next(filter(None, list(texts)), None)
    return compiler.expressions.plain(node, text or "payload")


@mule4.processor(
    *(f"salesforce:{name}{end}" for name in _WRITES for end in ("", "-single", "-bulk")),
    "salesforce:create-batch",
    "salesforce:create-job-bulk-api-v2",
)
@mule3.processor(*(f"sfdc:{name}{end}" for name in _WRITES for end in ("", "-single", "-bulk")))
def _write(compiler: Compiler, node: Node) -> Processor:
    client, expressions = compiler.config(node, *_CONFIGS), compiler.expressions
    node.ignore("readTimeout", "readTimeoutUnit", "lineEnding", "columnDelimiter")
    records = _records_of(compiler, node)
    object = expressions.optional_text(node, node.get("type") or node.get("objectType"))
    key = expressions.optional_text(node, node.get("externalIdFieldName"))
    job = expressions.fields(node, node.get("jobInfoBatch") or node.child_text("job-info"))
    is_single, is_csv = node.name.endswith("-single"), node.name.endswith("-v2")
    verb = _operation(node) if is_csv else node.name.partition("-")[0]

    def save(event: Event, given: Any) -> list[salesforce.Outcome]:
        info = {"operation": verb, "object": object(event), "externalIdFieldName": key(event), **job(event)}
        members = event.members if event.members and event.members.are(given) else None
        outcomes = [_NOT_SENT] * len(given)
        for group in in_groups(members.standing(given) if members else enumerate(given), 2000):
            rows = [_fields(record, info["object"], is_csv=is_csv) for _, record in group]
            saved = _save(client, info["operation"], info["object"], info["externalIdFieldName"], rows)
            for (position, _), outcome in zip(group, saved, strict=True):
                outcomes[position] = outcome
                if outcome.error and members:
                    members.fail(position, located(outcome.error, node))
                elif outcome.error and not isinstance(outcome.error, BadRecord):
                    raise outcome.error
        return outcomes

    def run(event: Event) -> None:
        given = records(event)
        items = list(
            map(_item, save(event, rows_of([given] if is_single or isinstance(given, Mapping) else given)))
        )
        if is_single or compiler.version == 3:
            results = [item["payload"] for item in items]
            event.set_message(results[0] if is_single else results)
        else:
            event.set_message(
                {"id": None, "successful": all(item["successful"] for item in items), "items": items}
            )

    return run


@mule4.processor("salesforce:create-job", harmless=True)
def _create_job(compiler: Compiler, node: Node) -> Processor:
    """Its batches are written as they are created, so a job is only what they have in common."""
    compiler.config(node, *_CONFIGS)
    operation = _operation(node)
    object, request = (
        compiler.expressions.text(node, node.need("type")),
        compiler.expressions.fields(node, node.child_text("create-job-request")),
    )
    return lambda event: event.set_message(
        {**request(event), "id": None, "operation": operation, "object": object(event), "state": "Open"}
    )
