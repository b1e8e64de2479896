"""The SMTP conversation, and whose fault each refusal is."""

from __future__ import annotations

import base64
import re
import smtplib
import socket
import ssl
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property

from hinny.connectors.mail.message import Envelope
from hinny.connectors.network import File, is_loopback, not_repeatable, tls_context
from hinny.masking.secrets import scrub
from hinny.model.errors import BadRecord, HinnyError, Misconfigured, Unavailable

# The enhanced status codes of RFC 3463, which tell more than the three digits before them.
_THIS_MAILBOX = re.compile(r"4\.(1\.[0-6]|2\.2)\b")
_NOT_ALLOWED = re.compile(r"5\.1\.[78]\b|.*(relay|authenticat|sender address|client host)", re.I | re.S)
_NO_SUCH_MAILBOX = re.compile(r"5\.(1\.([1-6]|10)|2\.[12])\b")
_ADDRESS = re.compile(r"(?<!\S)\S*@\S*")
_TOO_MANY_RECIPIENTS = re.compile(r"4\.5\.3\b|.*too many recipients", re.I)
_QUOTA = re.compile(r"5\.4\.5\b")


class Refused(BadRecord):
    """The server refused this message or one of its recipients for good."""


class Deferred(HinnyError):
    """A recipient's mailbox is full or not found for now. Nothing was sent, so `Retry` may repeat it."""


class Stale(Unavailable):
    """The connection was closed before the server took any of the message."""


@dataclass
class Server:
    host: str
    port: int
    implicit_tls: bool
    starttls: bool
    user: str | None
    password: str | None = field(repr=False)
    timeout: float
    ca_file: File | None

    def __str__(self) -> str:
        return f"The mail server {self.host}:{self.port}"

    @cached_property
    def _tls(self) -> ssl.SSLContext:
        return tls_context(self.ca_file)

    def connect(self) -> smtplib.SMTP:
        connection: smtplib.SMTP | None = None
        try:
            # Left to itself, smtplib asks DNS for this machine's name, which can take long.
            name = socket.gethostname()
            if self.implicit_tls:
                connection = smtplib.SMTP_SSL(
                    self.host, self.port, name, timeout=self.timeout, context=self._tls
                )
            else:
                connection = smtplib.SMTP(self.host, self.port, name, timeout=self.timeout)
            self._greet(connection)
        except (OSError, HinnyError) as error:
            if connection:
                connection.close()
            raise self._explain(error) from None
        return connection

    def _greet(self, connection: smtplib.SMTP) -> None:
        connection.ehlo_or_helo_if_needed()
        if self.starttls and not self.implicit_tls:
            if connection.has_extn("starttls"):
                connection.starttls(context=self._tls)
                connection.ehlo()
            elif not is_loopback(self.host):
                raise Misconfigured(f"{self} does not offer TLS. To send in the clear, pass starttls=False.")
        if self.user:
            if not self.password:
                raise Misconfigured(f"{self} has a user but no password.")
            if (self.user + self.password).isascii():
                connection.login(self.user, self.password)
                return
            # smtplib sends only ASCII, though RFC 4616 has UTF-8.
            plain = base64.b64encode(f"\0{self.user}\0{self.password}".encode()).decode()
            code, text = connection.docmd("AUTH", f"PLAIN {plain}")
            if code != 235:
                raise smtplib.SMTPAuthenticationError(code, text)

    def _explain(self, error: Exception) -> Exception:
        if isinstance(error, HinnyError):
            return error
        if isinstance(error, ssl.SSLCertVerificationError):
            return Misconfigured(
                f"{self} has a certificate that is not trusted ({error.verify_message}). "
                "If a private authority signed it, pass ca_file=."
            )
        if isinstance(error, ssl.SSLError) and "VERSION" in str(error):
            return Misconfigured(f"{self} does not start with TLS. For STARTTLS, write smtp:// in the URL.")
        if isinstance(error, smtplib.SMTPResponseException):
            answer = f"{self} answered {_said(error.smtp_code, error.smtp_error)}"
            return Misconfigured(answer) if error.smtp_code >= 500 else Unavailable(answer)
        if type(error) in (smtplib.SMTPException, smtplib.SMTPNotSupportedError):
            return Misconfigured(f"{self} cannot be signed in to: {error}")
        return Unavailable(f"{self} cannot be reached ({scrub(str(error))}).")

    def deliver(
        self,
        connection: smtplib.SMTP,
        envelope: Envelope,
        skip_refused: bool,
    ) -> dict[str, str]:
        """Returns the recipients that were left out, each with the server's answer."""
        try:
            self._announce(connection, envelope)
            refused = self._name_recipients(connection, envelope, skip_refused)
        except OSError as error:
            raise Stale(f"{self} closed the connection ({error}).") from None
        with not_repeatable():
            self._hand_over(connection, envelope)
        return refused

    def _hand_over(self, connection: smtplib.SMTP, envelope: Envelope) -> None:
        try:
            code, text = connection.data(envelope.content)
        except smtplib.SMTPDataError as error:
            code, text = error.smtp_code, _said(0, error.smtp_error).encode()
        except OSError as error:
            raise Unavailable(f"{self} did not confirm the message ({error}).", maybe_sent=True) from None
        if code != 250:
            raise self._refusal(code, text, "the message")

    def _announce(self, connection: smtplib.SMTP, envelope: Envelope) -> None:
        options = [f"SIZE={len(envelope.content)}"] if connection.has_extn("size") else []
        if not all(each.isascii() for each in (envelope.sender, *envelope.recipients)):
            if not connection.has_extn("smtputf8"):
                raise Refused(f"{self} takes no address with letters outside ASCII.")
            options += ["SMTPUTF8", "BODY=8BITMIME"]
        code, text = connection.mail(envelope.sender, options)
        if code == 421:
            raise Stale(f"{self} answered {_said(code, text)}")
        if code != 250:
            error = self._refusal(
                code, text, "the message" if code == 552 else f"the sender {envelope.sender}"
            )
            raise Misconfigured(str(error)) if isinstance(error, Refused) and code != 552 else error

    def _name_recipients(
        self, connection: smtplib.SMTP, envelope: Envelope, skip_refused: bool
    ) -> dict[str, str]:
        refused = {}
        for position, recipient in enumerate(envelope.recipients):
            code, text = connection.rcpt(recipient)
            if code not in (250, 251):
                refused[recipient] = _said(code, text)
                error = self._refusal(code, text, f"the recipient {recipient}")
                # Once the server has taken some, waiting would only meet the same limit again.
                if position >= len(refused) and _TOO_MANY_RECIPIENTS.match(_said(0, text)):
                    error = Refused(str(error))
                about_this_one = isinstance(error, Refused | Deferred)
                if not (skip_refused and about_this_one) or len(refused) == len(envelope.recipients):
                    raise error
        return refused

    def _refusal(self, code: int, text: bytes, what: str) -> HinnyError:
        detail, message = _said(0, text), f"{self} refused {what}: {_said(code, text)}"
        if _THIS_MAILBOX.match(detail):
            return Deferred(message)
        if code < 500 or _QUOTA.match(detail):
            # What is not a reply at all leaves it open whether the message was taken.
            return Unavailable(message, maybe_sent=code < 400 and what == "the message")
        # The answer may quote an address, and Postfix finds a user unknown in its "relay recipient table".
        is_ours = not _NO_SUCH_MAILBOX.match(detail) and _NOT_ALLOWED.match(_ADDRESS.sub("", detail))
        return Misconfigured(message) if code == 530 or is_ours else Refused(message)


def hang_up(connection: smtplib.SMTP) -> None:
    with suppress(OSError):
        if connection.sock:
            connection.sock.settimeout(2)
        connection.quit()
    connection.close()


def _said(code: int, text: bytes | str) -> str:
    words = (text.decode(errors="replace") if isinstance(text, bytes) else text).split()
    return scrub(" ".join([str(code), *words] if code else words))
