"""A real SMTP server that keeps what it is sent."""

import email
import email.policy

import pytest

from tests.servers import free_port


class Mailbox:
    """`refuse` maps a recipient to the answer that it gets. `after_data(server)` may give the last answer."""

    def __init__(self, *, starttls=None, tls=None, login=None, **options):
        from aiosmtpd.smtp import AuthResult

        self.envelopes, self.refuse, self.after_data, self.peers = [], {}, None, set()
        self.greetings, self.port = [], free_port()
        self.url = f"smtp{'s' if tls else ''}://127.0.0.1:{self.port}"
        if starttls:
            options.update(tls_context=starttls.server_context(), require_starttls=True)
        if tls:
            options.update(ssl_context=tls.server_context())
        if login:

            def check(server, session, envelope, mechanism, given):
                return AuthResult(
                    success=(given.login.decode(), given.password.decode()) == login, handled=False
                )

            options.update(authenticator=check, auth_required=True)
        self._options, self._controller = options, None
        self.start()

    def start(self):
        from aiosmtpd.controller import Controller

        self._controller = Controller(
            self, "127.0.0.1", self.port, server_hostname="mail.test", ready_timeout=60, **self._options
        )
        self._controller.start()

    def stop(self):
        if self._controller:
            self._controller.stop()
            self._controller = None

    @property
    def messages(self):
        return [
            email.message_from_bytes(each.content, policy=email.policy.default) for each in self.envelopes
        ]

    async def handle_RCPT(self, server, session, envelope, address, options):
        if address in self.refuse:
            return self.refuse[address]
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, server, session, envelope):
        self.envelopes.append(envelope)
        self.peers.add(session.peer)
        self.greetings.append(session.host_name)
        return (self.after_data and self.after_data(server)) or "250 OK"


@pytest.fixture
def start_smtp():
    """Takes `starttls=certificates` or `tls=certificates`, and `login=(user, password)`."""
    started = []

    def start(**options):
        started.append(Mailbox(**options))
        return started[-1]

    yield start
    for server in started:
        server.stop()


@pytest.fixture
def smtp(start_smtp):
    """A plain server: `smtp.url`, and `smtp.messages` as parsed messages."""
    return start_smtp()
