"""Builds a message in which no value can add a header or a recipient."""

from __future__ import annotations

import mimetypes
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from email import policy
from email.errors import HeaderParseError, ObsoleteHeaderDefect
from email.header import Header
from email.headerregistry import Address
from email.message import EmailMessage
from email.utils import formatdate, make_msgid
from pathlib import Path

from hinny.connectors.encoding import refuse_nan
from hinny.connectors.network import FilePath
from hinny.model.errors import BadRecord, UsageError

Addresses = str | Iterable[str] | None

MAX_MESSAGE_BYTES = 50 * 2**20
_MAX_HEADER_LENGTH = 10_000
_POLICY = policy.SMTP.clone(cte_type="7bit", refold_source="none")
_BREAKS = re.compile(r"[\x00-\x1f\x7f\x85\u2028\u2029]+")
_SEMICOLON = re.compile(r'("[^"]*")|;')
_OWN_HEADERS = ("from", "to", "cc", "bcc", "reply-to", "subject", "content-type", "content-transfer-encoding")


@dataclass(frozen=True)
class Attachment:
    name: str
    content: bytes | str = field(repr=False)
    #: Guessed from the name, unless given.
    content_type: str | None = None


@dataclass(frozen=True)
class Envelope:
    sender: str
    recipients: list[str]
    content: bytes
    message_id: str


def parse_addresses(given: Addresses) -> list[Address]:
    """Takes a list, or text with commas or semicolons between the addresses."""
    addresses = []
    for text in [given] if isinstance(given, str | float) else given or ():
        if not isinstance(text, str):
            raise BadRecord(f"{text!r} is not a mail address.")
        if cleaned := _SEMICOLON.sub(lambda match: match[1] or ",", text).strip().strip(", "):
            addresses += _parse(cleaned)
    return addresses


def _parse(text: str) -> list[Address]:
    try:
        if len(text) > _MAX_HEADER_LENGTH or _BREAKS.search(text) or "=?" in text:
            raise ValueError
        header = _POLICY.header_factory("To", text)
        # A full stop in a name is common, and letters outside ASCII are dealt with when sending.
        defects = [each for each in header.defects if not isinstance(each, ObsoleteHeaderDefect)]
        found: list[Address] = list(header.addresses)
        if any("non-ASCII" not in str(each) for each in defects) or not found:
            raise ValueError
        if not all(each.username and each.domain for each in found):
            raise ValueError
        return [
            Address(each.display_name, each.username, each.domain.encode("idna").decode()) for each in found
        ]
    except (ValueError, IndexError, AttributeError, TypeError, RecursionError, HeaderParseError):
        raise BadRecord(f"{text[:200]!r} is not a mail address.") from None


def build(
    *,
    sender: Address,
    to: Addresses,
    cc: Addresses,
    bcc: Addresses,
    reply_to: Addresses,
    subject: str,
    text: str | None,
    html: str | None,
    attachments: Iterable[Attachment | FilePath],
    headers: Mapping[str, str],
) -> Envelope:
    shown = {"From": [sender], "To": parse_addresses(to), "Cc": parse_addresses(cc)}
    shown["Reply-To"] = parse_addresses(reply_to)
    recipients = list(
        dict.fromkeys(each.addr_spec for each in (*shown["To"], *shown["Cc"], *parse_addresses(bcc)))
    )
    if not recipients:
        raise BadRecord("The message has no recipient.")
    international = not all(each.isascii() for each in (sender.addr_spec, *recipients))
    message = EmailMessage(_POLICY.clone(utf8=international))
    for name, addresses in shown.items():
        if addresses:
            message[name] = addresses
    _set_text(message, "Subject", subject)
    for name, value in headers.items():
        if name.lower() in _OWN_HEADERS or not re.fullmatch(r"[!-9;-~]+", name):
            raise UsageError(f"{name!r} cannot be set through headers=.")
        _set_text(message, name, value)
    usual = {"Date": formatdate(localtime=True), "Message-ID": make_msgid(domain=sender.domain)}
    # Auto-Submitted keeps out-of-office replies away.
    for name, value in {**usual, "Auto-Submitted": "auto-generated"}.items():
        if name not in message:
            message.set_raw(name, value)
    if text is None and html is not None:
        message.set_content(html, subtype="html")
    else:
        message.set_content(text or "")
        if html is not None:
            message.add_alternative(html, subtype="html")
    _attach(message, [attachments] if isinstance(attachments, str | Path | Attachment) else attachments)
    return Envelope(sender.addr_spec, recipients, message.as_bytes(), str(message["Message-ID"]))


def _set_text(message: EmailMessage, name: str, value: object) -> None:
    refuse_nan(value, name)
    line = _BREAKS.sub(" ", str(value)).strip()
    if len(line) > _MAX_HEADER_LENGTH:
        raise BadRecord(f"{name} has {len(line):,} characters, and the limit is {_MAX_HEADER_LENGTH:,}.")
    if "=?" in line or not line.isascii():
        # The library would decode what looks encoded, and a line break could come out of that.
        message.set_raw(name, Header(line, "utf-8", header_name=name).encode())
    else:
        message[name] = line


def _attach(message: EmailMessage, attachments: Iterable[Attachment | FilePath]) -> None:
    room = MAX_MESSAGE_BYTES
    for each in attachments:
        if not isinstance(each, Attachment):
            with open(each, "rb") as file:
                each = Attachment(Path(each).name, file.read(room + 1))
        content = each.content.encode() if isinstance(each.content, str) else each.content
        room -= len(content)
        if room < 0:
            raise BadRecord(f"The attachments are over the limit of {MAX_MESSAGE_BYTES // 2**20} MB.")
        guessed, compression = mimetypes.guess_type(each.name)
        kind = each.content_type or (None if compression else guessed) or "application/octet-stream"
        maintype, _, subtype = kind.partition(";")[0].strip().partition("/")
        message.add_attachment(
            content,
            maintype=maintype,
            subtype=subtype,
            filename=_BREAKS.sub(" ", each.name).replace("=?", "=_"),
            params={"charset": "utf-8"} if isinstance(each.content, str) else None,
        )
