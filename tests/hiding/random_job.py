"""A job that is careless with what it holds. recipe.json says what it does, and where it fails."""

import json
import logging
import os
import reprlib
from contextlib import suppress
from decimal import Decimal
from pathlib import Path

from hinny import Job, Skip, Stop, Unavailable
from hinny.connectors import files, mail

recipe = json.loads(Path("recipe.json").read_text())
trouble, log = recipe["trouble"], logging.getLogger("mine")
job = Job(
    "careless",
    redact=["card", "cvv", "PIN", "holder", "bank.iban", "tax_id"],
    max_failed_records=-1,
    block_size=3,
    outage_wait=0.1,
    audit_payloads=recipe["audit"],
)


def leaves(value):
    if isinstance(value, dict | list):
        return [leaf for each in (value.values() if type(value) is dict else value) for leaf in leaves(each)]
    return [value]


def each_leaf(change, value):
    if isinstance(value, dict):
        return {key: item if key == "id" else each_leaf(change, item) for key, item in value.items()}
    return [each_leaf(change, item) for item in value] if isinstance(value, list) else change(value)


def as_number(kind):
    def convert(value):
        with suppress(ValueError, ArithmeticError):
            return kind(str(value).replace(" ", "").replace("-", ""))
        return value

    return lambda row: each_leaf(convert, row)


def others(row):
    return [value for name, value in row.items() if name != "id"]


CHANGES = {
    "rename": lambda row: {"id": row["id"], **{f"f{at}": value for at, value in enumerate(others(row))}},
    "int": as_number(int),
    "float": as_number(float),
    "decimal": as_number(Decimal),
    "upper": lambda row: each_leaf(lambda value: value.upper() if type(value) is str else value, row),
    "nest": lambda row: {"id": row["id"], "rows": [{"inner": {**row, "id": None}}]},
    "join": lambda row: {"id": row["id"], "text": " / ".join(map(str, leaves(others(row))))},
    "key": lambda row: {"id": row["id"], "by": {str(leaves(others(row))[0]): others(row)}},
    "fetch": lambda row: {**row, "bank": {"iban": recipe["ibans"][row["id"]]}},
}
QUOTINGS = {
    "repr": repr,
    "json": lambda value: json.dumps(value, default=str),
    "words": lambda value: " ".join(map(str, leaves(value))),
    "cut": lambda value: ", ".join(map(reprlib.repr, leaves(value))),
    "thousands": lambda value: "; ".join(f"{it:,}" if type(it) is int else str(it) for it in leaves(value)),
}


def said(value):
    return f"refused {QUOTINGS[recipe['quoting']](value)} with {' '.join(recipe['secrets'])}"


def complaint(value, kind=ValueError):
    """Logs it with a traceback, and returns it."""
    try:
        raise kind(said(value))
    except kind as error:
        log.exception("No good: %s", said(value))
        return error


def is_bad(row):
    return row["id"] in recipe["bad"]


@job.input
def rows(tax_id, password_prod, storage, login=recipe["login"], headers=recipe["headers"]):
    for row in files.read("in.csv", footer=1, columns={"pin": lambda cell: int(cell) and cell}):
        if trouble == "input" and is_bad(row):
            raise complaint([row, tax_id])
        yield row


for number, change in enumerate(recipe["changes"]):
    job.step(CHANGES[change], name=f"{change}{number}")


def accept(row):
    if trouble == "accept" and is_bad(row):
        raise complaint(row)
    return True


@job.step(accept=accept)
def check(row, record):
    record.vars["kept"] = leaves(row)
    kind = {"step": ValueError, "skip": Skip, "stop": Stop, "outage": Unavailable}.get(trouble)
    if kind and is_bad(row):
        row["card"] = recipe["late_cards"][row["id"]]
        raise complaint([row, record.input, record.params["tax_id"]], kind)


def buffer():
    held = []
    yield held
    if trouble == "closing" and held:
        raise OSError(said(held))


resource = job.resource(buffer)


@job.aggregator(size=4)
def store(group, buffer):
    buffer += group
    if trouble in ("group", "group outage") and any(map(is_bad, group)):
        raise complaint(group, ValueError if trouble == "group" else Unavailable)
    if trouble == "entries":
        return [(ValueError, Skip)[at % 2](said([row, group[at - 1]])) for at, row in enumerate(group)]
    return None


@job.aggregator(streaming=True)
def total(stream):
    seen = list(stream)
    if trouble == "stream":
        raise ValueError(said(seen))
    if trouble == "stream entries":
        return [ValueError(said([row, seen[-at]])) for at, row in enumerate(seen)]
    return None


@job.step(accept_policy="only_failures")
def park(payload):
    raise complaint(payload)


def hook(name):
    def call(result):
        if trouble == name:
            raise RuntimeError(said([each.payload for each in result.records()]))
        for record in result.failures():
            log.info("Left: %s", said(record.input if isinstance(record.input, dict) else ""))

    return call


job.on_start(hook("on_start"))
job.on_complete(lambda it: mail.Mailer(os.environ["MAIL"], sender="a@x.test").report(it, to="b@x.test"))
job.on_complete(hook("on_complete"))
