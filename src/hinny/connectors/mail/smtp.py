"""The SMTP conversation."""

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
from hinny.connectors.mail.refusals import Deferred, Refused, refusal
from hinny.connectors.network import FilePath, MaybeOutage, not_repeatable, tls_context, untrusted
from hinny.masking.secrets import scrub
from hinny.model.errors import HinnyError, Misconfigured, Unavailable
from hinny.model.hosts import is_local

_FULL_NAME = re.compile(r"([a-z0-9][a-z0-9-]*\.)+[a-z][a-z0-9-]*", re.I)
_TOO_MANY_RECIPIENTS = re.compile(r"4\.5\.3\b|.*too many recipients", re.I)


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
    ca_file: FilePath | None
    greeting: str | None

    def __str__(self) -> str:
        return f"The mail server {self.host}:{self.port}"

    @cached_property
    def _tls(self) -> ssl.SSLContext:
        return tls_context(self.ca_file)

    def connect(self) -> smtplib.SMTP:
        connection: smtplib.SMTP | None = None
        try:
            # Left to itself, smtplib asks DNS for this machine's name, which can take long.
            name = self.greeting or socket.gethostname()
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
        if connection.sock and not (self.greeting or _FULL_NAME.fullmatch(connection.local_hostname)):
            # RFC 5321 wants a full name or else an address, and many servers insist.
            address = connection.sock.getsockname()[0].partition("%")[0]
            connection.local_hostname = f"[IPv6:{address}]" if ":" in address else f"[{address}]"
        connection.ehlo_or_helo_if_needed()
        if self.starttls and not self.implicit_tls:
            if connection.has_extn("starttls"):
                connection.starttls(context=self._tls)
                connection.ehlo_or_helo_if_needed()
            elif not is_local(self.host):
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
            return untrusted(self, error)
        if isinstance(error, ssl.SSLError) and "VERSION" in str(error):
            return Misconfigured(f"{self} does not start with TLS. For STARTTLS, write smtp:// in the URL.")
        if isinstance(error, smtplib.SMTPResponseException):
            answer = f"{self} answered {_said(error.smtp_code, error.smtp_error)}"
            return Misconfigured(answer) if error.smtp_code >= 500 else Unavailable(answer)
        if type(error) in (smtplib.SMTPException, smtplib.SMTPNotSupportedError):
            return Misconfigured(f"{self} cannot be signed in to: {error}")
        return Unavailable(f"{self} cannot be reached ({scrub(str(error))}).")

    def deliver(self, connection: smtplib.SMTP, envelope: Envelope, skip_refused: bool) -> dict[str, str]:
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
        if code < 400 and code != 250:
            raise Unavailable(f"{self} did not confirm the message ({_said(code, text)}).", maybe_sent=True)
        if code != 250:
            raise self._refusal(code, text, envelope, "the message")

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
            error = self._refusal(code, text, envelope, f"mail from {envelope.sender}")
            # All that the server knows of the record so far is its size.
            if isinstance(error, Refused) and code != 552:
                raise Misconfigured(str(error))
            raise Unavailable(str(error)) if isinstance(error, Deferred | MaybeOutage) else error

    def _name_recipients(
        self, connection: smtplib.SMTP, envelope: Envelope, skip_refused: bool
    ) -> dict[str, str]:
        refused = {}
        for position, recipient in enumerate(envelope.recipients):
            code, text = connection.rcpt(recipient)
            if code not in (250, 251):
                refused[recipient] = _said(code, text)
                error = self._refusal(code, text, envelope, f"the recipient {recipient}")
                # Once the server has taken some, waiting would only meet the same limit again.
                if position >= len(refused) and _TOO_MANY_RECIPIENTS.match(_said(0, text)):
                    error = Refused(str(error))
                about_this_one = isinstance(error, Refused | Deferred)
                if not (skip_refused and about_this_one) or len(refused) == len(envelope.recipients):
                    raise error
        return refused

    def _refusal(self, code: int, text: bytes, envelope: Envelope, what: str) -> HinnyError:
        # An answer that quotes the sender is about the sender, unless that is a recipient too.
        sender = "" if envelope.sender in envelope.recipients else envelope.sender
        return refusal(code, _said(0, text), sender, f"{self} refused {what}: {_said(code, text)}")


def hang_up(connection: smtplib.SMTP) -> None:
    with suppress(OSError):
        if connection.sock:
            connection.sock.settimeout(2)
        connection.quit()
    connection.close()


def _said(code: int, text: bytes | str) -> str:
    words = (text.decode(errors="replace") if isinstance(text, bytes) else text).split()
    return scrub(" ".join([str(code), *words] if code else words))
