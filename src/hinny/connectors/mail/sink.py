"""One message for each record."""

from __future__ import annotations

import difflib
import html as markup
import re
import string
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from hinny.connectors.encoding import refuse_nan
from hinny.connectors.mail.mailer import Mailer
from hinny.connectors.mail.message import parse_addresses
from hinny.model.errors import BadRecord, Misconfigured, UsageError
from hinny.model.record import Record
from hinny.model.sink import Sink
from hinny.model.values import fields_of

#: Text with {fields} of the payload in it, or a function of the payload.
Template = str | Callable[[Any], Any]
Recipients = Template | Sequence[str]

_ADDRESS_FIELDS = ("to", "cc", "bcc", "reply_to")
#: What stands between the commas or semicolons of a template, other than those in quotes or braces.
_PLACE = re.compile(r'(?:"[^"]*"|\{[^{}]*\}|[^,;])+')


def send(
    mailer: Mailer,
    *,
    to: Recipients,
    subject: Template,
    text: Template | None = None,
    html: Template | None = None,
    cc: Recipients | None = None,
    bcc: Recipients | None = None,
    reply_to: Recipients | None = None,
    attachments: Callable[[Any], Iterable[Any]] | Sequence[Any] = (),
) -> Sink:
    """A sink that mails each record at most once, and puts the Message-ID in `record.vars`."""
    if not isinstance(mailer, Mailer):
        raise UsageError("mail.send takes a mail.Mailer(url, sender=...) first.")
    parts = {
        "to": to,
        "cc": cc,
        "bcc": bcc,
        "reply_to": reply_to,
        "subject": subject,
        "text": text,
        "html": html,
    }
    for name, template in parts.items():
        if isinstance(template, str):
            _check(name, template)
    return _MailSink(mailer, {**parts, "attachments": attachments})


def _check(name: str, template: str) -> None:
    try:
        fields = [field for _, field, _, _ in string.Formatter().parse(template) if field is not None]
        if any(not field or field != field.strip() for field in fields):
            raise ValueError
    except ValueError:
        raise UsageError(
            f"{name}= has a brace that opens no field. Write a literal one twice: {{{{ }}}}."
        ) from None


class _Filler(string.Formatter):
    def __init__(self, escape: Callable[[str], str]) -> None:
        self._escape = escape

    def get_field(self, field_name: str, args: Any, kwargs: Any) -> Any:
        found = super().get_field(field_name, args, kwargs)
        refuse_nan(found[0], field_name)
        return found

    def format_field(self, value: Any, format_spec: str) -> str:
        return "" if value is None else self._escape(format(value, format_spec))


def _addresses(template: str, fields: Mapping[Any, Any]) -> str:
    """Keeps the fields of a record from naming more recipients than the template has places for."""
    for place in _PLACE.findall(template):
        text = _Filler(str).vformat(place, (), fields)
        if text.count("@") > 1 and len(parse_addresses(text)) > 1:
            raise BadRecord(f"{text[:200]!r} is several addresses. To allow that, give to= a function.")
    return _Filler(str).vformat(template, (), fields)


class MisspeltField(BadRecord):
    """A template's field is missing, but a similar one is there. In the first record, the job is at fault."""


class _MailSink(Sink):
    name = "mail"
    size = 1
    max_size = 1
    at_most_once = True

    def __init__(self, mailer: Mailer, parts: dict[str, Any]) -> None:
        self._mailer, self._parts = mailer, parts
        self.target = f"smtp://{mailer.server.host}:{mailer.server.port}"

    def write(self, payloads: list[Any], records: Sequence[Record]) -> list[str]:
        (payload,) = payloads
        try:
            parts = {name: _fill(name, part, payload) for name, part in self._parts.items()}
        except MisspeltField as error:
            if records and records[0].number == 1:
                raise Misconfigured(str(error)) from None
            raise
        return [self._mailer.send(**parts)]

    def probe(self) -> str:
        return self._mailer.probe()

    def commit(self) -> None:
        self._mailer.close()

    abort = commit


def _fill(name: str, part: Any, payload: Any) -> Any:
    if callable(part):
        return part(payload)
    if name in _ADDRESS_FIELDS and isinstance(part, list | tuple):
        return [_fill(name, each, payload) for each in part]
    if not isinstance(part, str) or name == "attachments":
        return part
    fields = fields_of(payload) or {}
    try:
        if name in _ADDRESS_FIELDS:
            return _addresses(part, fields)
        return _Filler(markup.escape if name == "html" else str).vformat(part, (), fields)
    except KeyError as error:
        problem = f"{name}= names the field {error}, which the record does not have."
        keys = {str(key).lower(): key for key in fields}
        if close := difflib.get_close_matches(str(error.args[0]).lower(), keys, 1, 0.75):
            raise MisspeltField(f"{problem} Did you mean {keys[close[0]]!r}?") from None
        raise BadRecord(problem) from None
