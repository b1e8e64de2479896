"""Sends messages through one mail server."""

from __future__ import annotations

import logging
import os
import smtplib
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress

from hinny.connectors.mail.message import Addresses, Attachment, Envelope, build, parse_addresses
from hinny.connectors.mail.report import compose
from hinny.connectors.mail.smtp import Server, Stale, hang_up
from hinny.connectors.network import FilePath, patiently, split_url
from hinny.model.call import current_call
from hinny.model.durations import Duration, seconds
from hinny.model.errors import BadRecord, Misconfigured, Unavailable, UsageError
from hinny.model.notice import Notice
from hinny.model.result import Result

_log = logging.getLogger("hinny.connectors.mail")
_PORTS = {"smtp": 587, "smtps": 465}


class Mailer:
    """`url` is smtp://user:password@host:587, for STARTTLS, or smtps://host:465. Thread-safe."""

    def __init__(
        self,
        url: str,
        *,
        sender: str | None = None,
        user: str | None = None,
        password: str | None = None,
        starttls: bool = True,
        ca_file: FilePath | None = None,
        greeting: str | None = None,
        timeout: Duration = 60,
        patience: Duration = 15,
    ) -> None:
        form = "A mail server's URL reads smtp://user:password@host:587 or smtps://host:465"
        scheme, host, port, _, user, password = split_url(url, _PORTS, form, user, password)
        is_tls, timeout = scheme == "smtps", seconds(timeout, "timeout")
        self.server = Server(host, port, is_tls, starttls, user, password, timeout, ca_file, greeting)
        self._sender = sender
        self._patience = seconds(patience, "patience")
        #: By process, since a forked child must not speak on its parent's connections.
        self._idle = defaultdict[int, list[smtplib.SMTP]](list)
        weakref.finalize(self, _hang_up_all, self._idle)

    def __repr__(self) -> str:
        return f"mail.Mailer({self.server.host}:{self.server.port})"

    def send(
        self,
        *,
        to: Addresses = None,
        subject: str,
        text: str | None = None,
        html: str | None = None,
        cc: Addresses = None,
        bcc: Addresses = None,
        reply_to: Addresses = None,
        sender: str | None = None,
        attachments: Iterable[Attachment | FilePath] = (),
        headers: Mapping[str, str] | None = None,
        skip_refused: bool = False,
    ) -> str:
        """Sends to all the recipients or to none, unless `skip_refused`. Returns the Message-ID.

        Inside a step, it makes that call of the step at-most-once.
        """
        try:
            (author,) = parse_addresses(sender or self._sender or self.server.user)
        except (BadRecord, ValueError):
            blamed = BadRecord if sender else Misconfigured
            raise blamed("The message needs one address to come from. Pass it as sender=.") from None
        envelope = build(
            sender=author,
            to=to,
            cc=cc,
            bcc=bcc,
            reply_to=reply_to,
            subject=subject,
            text=text,
            html=html,
            attachments=attachments,
            headers=headers or {},
        )
        if call := current_call.get():
            if not call.trial:
                self._deliver(envelope, skip_refused)
        else:
            patiently(lambda: self._deliver(envelope, skip_refused), self._patience, _is_safe_to_repeat)
            self.close()
        return envelope.message_id

    def report(
        self,
        result: Result,
        *,
        to: Addresses,
        cc: Addresses = None,
        sender: str | None = None,
        attach_failures: bool = True,
    ) -> str:
        """Mails how an instance ended, with its failed records attached. Returns the Message-ID."""
        subject, text, attachments = compose(result, attach_failures=attach_failures)
        return self.send(
            to=to,
            cc=cc,
            sender=sender,
            subject=subject,
            text=text,
            attachments=attachments,
            skip_refused=True,
        )

    def notices_to(self, to: Addresses) -> Callable[[Notice], None]:
        """What `job.notify(mailer, to=...)` calls. Without recipients, the mail goes to its sender."""
        try:
            (author,) = parse_addresses(self._sender or self.server.user)
            parse_addresses(to)
        except (BadRecord, ValueError):
            raise UsageError("A mailed notice needs an address as sender=, and addresses as to=.") from None

        def mail(notice: Notice) -> None:
            self.send(to=to or str(author), subject=notice.subject, text=notice.text, skip_refused=True)

        return mail

    def close(self) -> None:
        """Closes the idle connections. The mailer can be used again."""
        _hang_up_all(self._idle)

    def probe(self) -> str:
        """Tries the connection and the login, and sends nothing."""
        hang_up(self.server.connect())
        return f"{self.server.host}:{self.server.port}: {'logged in' if self.server.user else 'connected'}"

    def _deliver(self, envelope: Envelope, skip_refused: bool) -> None:
        try:
            kept = self._idle[os.getpid()].pop()
        except IndexError:
            pass
        else:
            with suppress(Stale):
                return self._deliver_over(kept, envelope, skip_refused)
        return self._deliver_over(self.server.connect(), envelope, skip_refused)

    def _deliver_over(self, connection: smtplib.SMTP, envelope: Envelope, skip_refused: bool) -> None:
        try:
            refused = self.server.deliver(connection, envelope, skip_refused)
        except BaseException:
            hang_up(connection)
            raise
        self._idle[os.getpid()].append(connection)
        for recipient, answer in refused.items():
            _log.warning("The mail was not sent to %s: %s", recipient, answer)


def _is_safe_to_repeat(error: Exception) -> bool:
    return isinstance(error, Unavailable) and not error.maybe_sent


def _hang_up_all(idle: dict[int, list[smtplib.SMTP]]) -> None:
    with suppress(IndexError):
        while True:
            hang_up(idle[os.getpid()].pop())
