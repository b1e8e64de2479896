"""Whose fault it is when a mail server refuses a recipient or a message.

The three digits tell little: servers answer a recipient or the message also with what they hold against
the greeting or the sender. So the enhanced code of RFC 3463 is read, and else the words.
"""

import re

from hinny.connectors.network import MaybeOutage
from hinny.model.errors import BadRecord, HinnyError, Misconfigured, Unavailable

_ADDRESS = re.compile(r"(?<!\S)\S*@\S*")
_RECORDS_CODE = re.compile(r"5\.(1\.([1-6]|10)|2\.[1-3]|3\.4|6\.\d+)\b|4\.(1\.[1-6]|2\.2)\b")
_FULL_OR_LARGE = re.compile(
    r"mailbox (is )?(full|quota)|over quota|\bsize\b|too (large|big|long|much mail data)", re.I
)
# Exchange gives a mailbox's codes also for the sender's own.
_SENDERS_MAILBOX = re.compile(r"\bsender\b|submission.*quota", re.I)
_QUOTA = re.compile(r"5\.4\.5\b|.*(quota|limit|throttl|too many (m|e-?m))", re.I)
_OURS = re.compile(
    r"5\.1\.[78]\b|.*(helo|ehlo|sender|send.?as|from address|your account"
    r"|client host|relay|authenticat|starttls)",
    re.I,
)
_NO_SUCH_MAILBOX = re.compile(
    r"unknown|no such|not (found|exist)|invalid|mailbox|unrout|syntax|malformed|too many recipients", re.I
)


class Refused(BadRecord):
    """The server refused this message or one of its recipients for good."""

    #: The server did not say that the record is the cause, so it may refuse every message.
    maybe_outage = False


class Deferred(HinnyError):
    """A recipient's mailbox is full or not found for now. Nothing was sent, so `Retry` may repeat it."""


def refusal(code: int, answer: str, sender: str, message: str) -> HinnyError:
    """The error, with this message, for the server's `code` and the `answer` after it."""
    # An address may hold any word, and Postfix finds a user unknown in its "relay recipient table".
    words = _ADDRESS.sub("", answer)
    is_records = _RECORDS_CODE.match(answer) or (code >= 500 and _FULL_OR_LARGE.search(words))
    if is_records and not _SENDERS_MAILBOX.search(words):
        return Refused(message) if code >= 500 else Deferred(message)
    if _QUOTA.match(words):
        return Unavailable(message)
    if code == 530 or _OURS.match(words) or sender in re.findall(r"[^\s<>]+@[\w.-]*\w", answer):
        return Misconfigured(message) if code >= 500 else Unavailable(message)
    if code < 500:
        # 450 is about one mailbox, but greylisting gives it to all.
        return MaybeOutage(message) if code == 450 else Unavailable(message)
    refused = Refused(message)
    refused.maybe_outage = not _NO_SUCH_MAILBOX.search(words)
    return refused
