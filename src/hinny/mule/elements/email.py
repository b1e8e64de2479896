"""The Email connector's Send."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from hinny.connectors import mail
from hinny.mule.compiler.compiler import Compiler
from hinny.mule.compiler.table import ERROR_TYPES, mule4
from hinny.mule.elements import tls
from hinny.mule.elements.http_request import named_values
from hinny.mule.reading.markup import Node
from hinny.mule.runtime.documents import as_document, as_file, as_text, is_array, opened
from hinny.mule.runtime.event import Event, Processor

_HARMLESS_PROPERTIES = (
    "starttls.enable",
    "starttls.required",
    "auth",
    "ssl.protocols",
    "timeout",
    "connectiontimeout",
    "debug",
)

ERROR_TYPES["email"] = ERROR_TYPES["smtp"] = ERROR_TYPES["smtps"] = "EMAIL", lambda error: "SEND"


def mailer(
    compiler: Compiler, node: Node, *, is_secure: bool, sender: str = "", needs_tls: bool = False
) -> mail.Mailer:
    port = node.number("port", 465 if is_secure else 25)
    return mail.Mailer(
        f"{'smtps' if is_secure and port != 587 else 'smtp'}://{node.fixed('host', 'localhost')}:{port}",
        user=node.fixed("user") or None,
        password=node.secret("password") or None,
        sender=sender or None,
        # A password is never sent in the clear to another machine.
        starttls=needs_tls or is_secure or bool(node.fixed("user")),
        ca_file=tls.files_for(compiler, node)["ca_file"],
    )


@mule4.config("email:smtp-config")
def _config(compiler: Compiler, node: Node) -> mail.Mailer:
    connection, needs_tls = node.need_child("smtp-connection", "smtps-connection"), False
    node.ignore("defaultEncoding", "defaultContentTransferEncoding")
    connection.ignore("connectionTimeout", "readTimeout", "writeTimeout", "timeoutUnit")
    for each in properties.all("property") if (properties := connection.child("properties")) else ():
        key, value = each.need("key"), each.fixed("value")
        if not key.endswith(_HARMLESS_PROPERTIES):
            raise each.refusal(f"The JavaMail property {key} is not supported.")
        needs_tls |= "starttls" in key and value.lower() == "true"
    is_secure = connection.name == "smtps-connection"
    return mailer(compiler, connection, is_secure=is_secure, sender=node.fixed("from"), needs_tls=needs_tls)


def _addresses(compiler: Compiler, node: Node, kind: str, attribute: str) -> Callable[[Event], list[str]]:
    holder = node.child(f"{kind}-addresses")
    texts = (
        [each.need("value") for each in holder.all(f"{kind}-address")] if holder else [node.get(attribute)]
    )
    values = [compiler.expressions.value(node, text) for text in texts if text]

    def evaluate(event: Event) -> list[str]:
        found = [opened(value(event)) for value in values]
        return [as_text(each) for value in found for each in (value if is_array(value) else [value]) if each]

    return evaluate


def body_of(value: Any, content_type: str | None) -> dict[str, str]:
    document = as_document(value)
    return {"html" if "html" in (content_type or document.format.mime).lower() else "text": document.text()}


def _attachment(name: str, value: Any) -> mail.Attachment:
    return mail.Attachment(name, as_file(value, name).open().read())


@mule4.processor("email:send")
def _send(compiler: Compiler, node: Node) -> Processor:
    expressions, server = compiler.expressions, compiler.config(node, "email:smtp-config")
    kinds = {"to": "toAddresses", "cc": "ccAddresses", "bcc": "bccAddresses", "reply-to": "replyToAddresses"}
    addresses = {
        kind.replace("-", "_"): _addresses(compiler, node, kind, name) for kind, name in kinds.items()
    }
    if not any(node.get(kinds[kind]) or node.child(f"{kind}-addresses") for kind in ("to", "cc", "bcc")):
        raise node.refusal("<email:send> has nobody to send to. Give it <email:to-addresses>.")
    sender = expressions.optional_text(node, node.get("fromAddress"))
    subject = expressions.shown(node, node.get("subject", "[No Subject]"))
    body, listed = node.child("body"), node.child("headers")
    if body:
        body.ignore("encoding", "contentTransferEncoding")
    node.ignore("attachmentsContentTransferEncoding")
    content = expressions.value(node, (body and body.child_text("content")) or "#[payload]")
    content_type = expressions.optional_text(node, body.get("contentType") if body else None)
    headers = named_values(compiler, listed.all("header") if listed else [], "key")
    attachments = expressions.fields(node, node.child_text("attachments"))

    def run(event: Event) -> None:
        server.send(
            **{kind: evaluate(event) for kind, evaluate in addresses.items()},
            **body_of(content(event), content_type(event)),
            sender=sender(event),
            subject=subject(event),
            headers=headers(event),
            attachments=[_attachment(name, value) for name, value in attachments(event).items()],
        )

    return run
