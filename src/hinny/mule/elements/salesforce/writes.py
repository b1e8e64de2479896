"""Creates, updates, upserts and deletes. In an aggregator, a refused item fails only its own record."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from hinny.connectors import salesforce
from hinny.model.errors import BadRecord
from hinny.mule.compiler.compiler import Compiler, located
from hinny.mule.compiler.table import mule3, mule4
from hinny.mule.elements.salesforce.config import client_of
from hinny.mule.reading.markup import Node
from hinny.mule.runtime.documents import opened
from hinny.mule.runtime.event import Event, Expression, Processor
from hinny.mule.runtime.records import rows_of
from hinny.mule.runtime.spools import in_groups
from hinny.mule.runtime.visit import log

_NOT_SENT = salesforce.Outcome(error=BadRecord("It was not sent, since it had failed before."))
_WRITES = ("create", "update", "upsert", "delete")


def _fields(record: Any, object: str | None) -> Any:
    """As over SOAP, a null leaves a field alone, and fieldsToNull empties it."""
    if not isinstance(record, Mapping):
        return record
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


def target_of(compiler: Compiler, node: Node, verb: str) -> list[Callable[[Event], str | None]]:
    """The object and the external id, without which every record would fail."""
    kind = "objectType" if "objectType" in node.attributes else "type"
    needed = {kind: verb not in ("", "delete"), "externalIdFieldName": verb == "upsert"}
    texts = [node.need(name) if is_needed else node.get(name) for name, is_needed in needed.items()]
    return [compiler.expressions.optional_text(node, text) for text in texts]


def _written_out(compiler: Compiler, node: Node) -> Expression:
    """Mule 3 can list the records, and their fields, as elements."""
    if not (children := node.all("object", "inner-object", "id")):
        return compiler.expressions.value(node, node.get("ref") or node.get("value-ref") or node.text())
    parts = [(each.get("key"), _written_out(compiler, each)) for each in children]
    if parts[0][0]:
        return lambda event: {key: opened(value(event)) for key, value in parts}
    return lambda event: [opened(value(event)) for _, value in parts]


def _records_of(compiler: Compiler, node: Node) -> Callable[[Event], Any]:
    holder = node.child("objects", "object", "ids") if compiler.version == 3 else None
    texts = (
        node.child_text(name) for name in ("records", "record", "objects", "ids", "delete-ids", "s-objects")
    )
    text = holder.get("ref") if holder else next(filter(None, list(texts)), None)
    if holder and holder.children:
        return _written_out(compiler, holder)
    rows = compiler.expressions.rows(node, text)
    return lambda event: opened(rows(event))


@mule4.processor(
    *(f"salesforce:{name}{end}" for name in _WRITES for end in ("", "-single", "-bulk")),
    "salesforce:create-batch",
)
@mule3.processor(*(f"sfdc:{name}{end}" for name in _WRITES for end in ("", "-single", "-bulk")))
def _write(compiler: Compiler, node: Node) -> Processor:
    client, expressions = client_of(compiler, node), compiler.expressions
    records, given = _records_of(compiler, node), node.get("jobInfoBatch") or node.child_text("job-info")
    job, verb, is_single = expressions.fields(node, given), node.name.partition("-")[0], "single" in node.name
    object, key = target_of(compiler, node, "" if given else verb)

    def save(event: Event, given: Any) -> list[salesforce.Outcome]:
        info = {"operation": verb, "object": object(event), "externalIdFieldName": key(event), **job(event)}
        members = event.members if event.members and event.members.are(given) else None
        outcomes = [_NOT_SENT] * len(given)
        for group in in_groups(members.standing(given) if members else enumerate(given), 2000):
            rows = [_fields(record, info["object"]) for _, record in group]
            saved = _save(client, info["operation"], info["object"], info["externalIdFieldName"], rows)
            for (position, _), outcome in zip(group, saved, strict=True):
                outcomes[position] = outcome
                if outcome.error and members:
                    members.fail(position, located(outcome.error, node))
                elif outcome.error and not isinstance(outcome.error, BadRecord):
                    raise outcome.error
        if not members and (errors := [each.error for each in outcomes if each.error]):
            # As in Mule, only the result tells the flow.
            log.warning("%s: Salesforce refused %d of %d. %s", node.place, len(errors), len(given), errors[0])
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
    client_of(compiler, node)
    given = node.choice("operation", ("insert", "update", "upsert", "delete"), "insert")
    operation = "create" if given == "insert" else given
    object = compiler.expressions.text(node, node.need("type"))
    request = compiler.expressions.fields(node, node.child_text("create-job-request"))
    return lambda event: event.set_message(
        {**request(event), "id": None, "operation": operation, "object": object(event), "state": "Open"}
    )
