"""Mule 3's endpoints for files, SFTP and mail."""

from __future__ import annotations

import posixpath
import re
import uuid
from typing import Any
from urllib.parse import unquote

from hinny.front.triggers import Schedule
from hinny.mule.compiler.compiler import Compiler
from hinny.mule.compiler.table import mule3
from hinny.mule.elements import email, places
from hinny.mule.elements.core import encoding_of
from hinny.mule.elements.file import format_for, name_pattern, tags
from hinny.mule.elements.file_listener import FileListener, wants_last_line_break
from hinny.mule.elements.places import Place
from hinny.mule.elements.scheduler import SHORTEST
from hinny.mule.mule3.mel.scope import seen
from hinny.mule.reading.markup import Node
from hinny.mule.running.starter import Starter
from hinny.mule.runtime.documents import shown
from hinny.mule.runtime.event import Event, Processor

_TUNING = (
    "name",
    "responseTimeout",
    "validateConnections",
    "streaming",
    "exchange-pattern",
    "sizeCheckWaitTime",
)


def _with_connector(compiler: Compiler, node: Node) -> Node:
    """Gives the endpoint its connector's attributes, where it has none of its own."""

    def fits(each: Node) -> bool:
        return each.namespace.rstrip("s") == node.namespace.rstrip("s") and each.name.endswith("connector")

    name = node.get("connector-ref")
    found = [compiler.named(node, name, fits, "connector")] if name else list(filter(fits, compiler.elements))
    for connector in found if len(found) == 1 else ():
        if connector.children:
            raise connector.children[0].unsupported()
        node.attributes = {**connector.attributes, **node.attributes}
    node.ignore(*_TUNING)
    # In an endpoint, these are parts of a URL.
    for key in {"user", "password"} & node.attributes.keys():
        node.attributes[key] = unquote(node.fixed(key, is_secret=key == "password")).replace("${", "\\${")
    return node


def _place(compiler: Compiler, node: Node) -> Place:
    is_local = _with_connector(compiler, node).namespace == "file"
    return Place(compiler.paths, server=None if is_local else places.server_of(compiler, node, "user"))


def _folder(text: str) -> str:
    return re.sub(r"^/?~/?", "./", text)


@mule3.processor(*tags("outbound-endpoint"))
def _outbound(compiler: Compiler, node: Node) -> Processor:
    place, expressions = _place(compiler, node), compiler.expressions
    # A connector that also serves inbound endpoints has these.
    node.ignore("autoDelete", "pollingFrequency", "fileAge", "readFromDirectory", "moveToDirectory")
    node.ignore("recursive", "mimeType")
    folder = expressions.text(node, node.get("path") or node.need("writeToDirectory"))
    name = expressions.optional_text(node, node.get("outputPattern"))
    mode, encoding = "APPEND" if node.flag("outputAppend") else "OVERWRITE", encoding_of(node)

    def run(event: Event) -> None:
        chosen = name(event) or event.vars.get("originalFilename") or f"{uuid.uuid4()}.dat"
        path = place.locate(posixpath.join(_folder(folder(event)), chosen)).path
        with place.connected() as system:
            places.write(system, path, event.payload, mode, encoding)

    return run


def _properties(attributes: dict[str, Any]) -> dict[str, Any]:
    folder, name = posixpath.split(attributes["path"])
    known = {"originalFilename": name, "filename": name, "originalDirectory": folder, "directory": folder}
    return {**known, "fileSize": attributes["size"], "timestamp": attributes["timestamp"]}


@mule3.source(*tags("inbound-endpoint"))
def _inbound(compiler: Compiler, node: Node) -> Starter:
    place, optional = _place(compiler, node), compiler.expressions.optional_text
    node.ignore("outputAppend", "outputPattern", "writeToDirectory")
    pattern = "*"
    if rule := node.child("file:filename-wildcard-filter", "file:filename-regex-filter"):
        given, fold = rule.need("pattern"), "" if rule.flag("caseSensitive", True) else "(?i)"
        pattern = f"regex:{fold}{given}" if "regex" in rule.name else f"{{{given}}}"
    try:
        matches = name_pattern(pattern)
    except re.error as error:
        raise node.refusal(f"The filter's pattern is wrong: {error}.") from None
    deletes = node.flag("autoDelete", node.namespace == "file")
    return FileListener(
        node=node,
        place=place,
        folder=_folder(node.fixed("path") or node.need("readFromDirectory")),
        schedule=Schedule(every=max(node.number("pollingFrequency", 1000) / 1000, SHORTEST)),
        recursive=node.flag("recursive"),
        matches=lambda entry: bool(matches(entry.name)),
        format=format_for(node, "mimeType", "encoding"),
        settle=node.number("fileAge", 0) / 1000,
        last_line_break=wants_last_line_break(compiler, node),
        properties=_properties,
        remembers=False,
        puts_away=deletes,
        deletes=deletes,
        move_to=optional(node, node.get("moveToDirectory") or node.get("archiveDir")),
        rename_to=optional(node, node.get("moveToPattern")),
        overwrites=False,
        also_when_failed=True,
    )


@mule3.processor("smtp:outbound-endpoint", "smtps:outbound-endpoint")
def _mail(compiler: Compiler, node: Node) -> Processor:
    optional = compiler.expressions.optional_text
    server = email.mailer(
        compiler,
        _with_connector(compiler, node),
        is_secure=node.namespace == "smtps" or node.get("port") == "465",
    )
    node.ignore("encoding")
    names = {"to": "to", "cc": "cc", "bcc": "bcc", "reply_to": "replyTo", "sender": "from"}
    fields = {
        key: optional(node, node.get(name) or node.get(f"{name}Addresses") or node.get(f"{name}Address"))
        for key, name in names.items()
    }
    subject = optional(node, node.get("subject"))
    content_type = node.fixed("mimeType") or node.fixed("contentType")

    def run(event: Event) -> None:
        given: dict[str, Any] = {key: value(event) for key, value in fields.items()}
        given |= email.body_of(shown(seen(event.payload)), content_type)
        server.send(**given, subject=subject(event) or "[No Subject]")

    return run
