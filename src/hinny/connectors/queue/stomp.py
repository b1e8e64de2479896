"""STOMP 1.2, which ActiveMQ, Artemis and RabbitMQ speak, through stomp.py."""

from __future__ import annotations

import logging
import socket
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from itertools import count
from typing import Any

from hinny.connectors.network import MaybeOutage, tls_context
from hinny.connectors.queue.link import HEARTBEAT_SECONDS, Address, Destination, Settlement
from hinny.connectors.queue.message import BYTES, RESERVED, Message
from hinny.masking.secrets import scrub
from hinny.model.errors import HinnyError, Misconfigured, Unavailable, needs_extra

with needs_extra("stomp"):
    import stomp
    from stomp.exception import StompException

# STOMP has no error codes, so these are the brokers' words for what waiting cannot mend.
_REFUSALS = (
    *("bad connect", "access_refused", "access refused", "not_found", "inequivalent", "destination"),
    *("not authorized", "permission", "security", "does not exist"),
)
# In answer to a message, these may be about that one.
_OBJECTIONS = ("invalid", "precondition_failed")
_EXISTING = "/amq/queue/"
_BYTES_OF_A_MESSAGE = 16_384
# STOMP lets no sender set a message's id, and RabbitMQ's own is new for each delivery.
_OUR_ID, _AMQP_ID = "hinny_id", "amqp-message-id"
_NOT_SHOWN = RESERVED | {_OUR_ID, _AMQP_ID, "redelivered", "persistent"}

# stomp.py logs each failure before it raises it, and whole messages when debugging.
if logging.getLogger("stomp.py").level == logging.NOTSET:
    logging.getLogger("stomp.py").setLevel(logging.CRITICAL)


class StompLink:
    """It is also the connection's listener: stomp.py calls the on_ methods from a thread of its own."""

    def __init__(self, address: Address) -> None:
        self._address = address
        self._changed = threading.Condition()
        self._woken = threading.Event()
        self._awaited = {"connected"}
        self._receipts = count(1)
        self._failure: str | None = None
        #: What the broker's ERROR frame said, in lower case.
        self._complaint = ""
        self._known_queues: set[str] = set()
        self._server = ""
        self._deliver: Callable[[Message], None] = lambda message: None
        place = (address.host, address.port)
        self._connection = stomp.Connection12(
            [place],
            try_loopback_connect=False,
            reconnect_attempts_max=1,
            reconnect_sleep_initial=0,
            timeout=min(address.timeout, 10),
            heartbeats=(HEARTBEAT_SECONDS * 1000,) * 2,
            heart_beat_receive_scale=3,
            auto_decode=False,
            auto_content_length=False,
        )
        if address.tls:
            self._use_tls(place)
        self._connection.set_listener("hinny", self)
        try:
            self._connect()
        except BaseException:
            self._cut()
            raise

    def _use_tls(self, place: tuple[str, int]) -> None:
        address, transport = self._address, self._connection.transport
        transport.set_ssl([place], address.key_file, address.cert_file, address.ca_file)
        receive = transport.receive

        def receive_or_end() -> bytes:
            # Over TLS, stomp.py takes the end of the stream for a pause, and would spin.
            data: bytes = receive()
            transport.running = transport.running and data != b""
            return data

        transport.receive = receive_or_end

    def _connect(self) -> None:
        address = self._address
        # The protocol wants a host. RabbitMQ takes it as the virtual host, and the others ignore it.
        self._connection.transport.vhost = address.vhost or "/"
        try:
            # CONNECT, unlike STOMP, is read without escapes by every broker, as a password needs.
            self._connection.connect(
                address.user, address.user and address.password, with_connect_command=True
            )
        except (StompException, OSError) as error:
            raise address.unreachable(self._why_unreachable() or error) from None
        with self._answered(maybe_sent=False):
            pass

    def _why_unreachable(self) -> OSError | None:
        """stomp.py keeps the cause to itself."""
        address = self._address
        try:
            with socket.create_connection((address.host, address.port), 2) as probe:
                if address.tls:
                    context = tls_context(address.ca_file, address.cert_file, address.key_file)
                    context.wrap_socket(probe, server_hostname=address.host).close()
        except OSError as error:
            return error
        return None

    def check(self, destination: Destination) -> None:
        if self._failure:
            raise self._error(maybe_sent=False)

    def publish(self, destination: Destination, messages: Sequence[Message]) -> None:
        name, routing = self._route(destination.name, "destination-type")
        if name.startswith(_EXISTING) and "RabbitMQ" in self._server and name not in self._known_queues:
            messages = self._make_sure_of(name, messages)
        with self._answered(maybe_sent=True):
            for message in messages:
                headers = {"persistent": "true", **routing, **message.headers, _OUR_ID: message.id}
                if "RabbitMQ" in self._server:
                    headers[_AMQP_ID] = message.id
                # A JMS broker makes a BytesMessage of one with a length, and else a TextMessage.
                if message.content_type == BYTES or b"\0" in message.body:
                    headers["content-length"] = str(len(message.body))
                self._connection.send(
                    name, message.body, message.content_type, headers, receipt=self._receipt()
                )

    def _make_sure_of(self, name: str, messages: Sequence[Message]) -> Sequence[Message]:
        """Returns the messages still to send. RabbitMQ confirms and drops those for a missing /amq/queue/.

        So the first goes by the plain name, which makes the queue, or is refused for its other settings.
        """
        with closing(StompLink(self._address)) as other:
            try:
                other.publish(Destination(f"/queue/{name.removeprefix(_EXISTING)}"), messages[:1])
                messages = messages[1:]
            except Misconfigured as error:
                if "inequivalent" not in other._complaint:
                    raise Misconfigured(
                        f"{error}. So the queue may be missing. AMQP can tell: use that."
                    ) from None
        self._known_queues.add(name)
        return messages

    def subscribe(self, queue: str, prefetch: int, deliver: Callable[[Message], None]) -> None:
        self._deliver = deliver
        name, routing = self._route(queue, "subscription-type")
        headers: dict[str, Any] = {"prefetch-count": prefetch, "activemq.prefetchSize": prefetch, **routing}
        if "Artemis" in self._server:
            # It counts bytes, also under Classic's header, and takes 0 for one message at a time.
            headers = {
                "consumer-window-size": str(prefetch * _BYTES_OF_A_MESSAGE * (prefetch > 1)),
                **routing,
            }
        with self._answered(maybe_sent=False):
            self._connection.subscribe(name, "hinny", "client-individual", headers, receipt=self._receipt())

    def pump(self, seconds: float) -> None:
        self._woken.wait(seconds)
        self._woken.clear()
        if self._failure:
            # Whatever ended a subscription that worked, subscribing again will tell whether it lasts.
            raise Unavailable(f"{self._address} {self._failure}")

    def wake(self) -> None:
        self._woken.set()

    def settle(self, tags: Sequence[Any], settlement: Settlement) -> None:
        if settlement == "requeue" and "RabbitMQ" not in self._server:
            # The JMS brokers take a NACK as final, but deliver again what a consumer held when it left.
            self.close()
            return
        with self._answered(maybe_sent=False):
            for position, tag in enumerate(tags, 1):
                receipt = self._receipt() if position == len(tags) else None
                if settlement == "ack":
                    self._connection.ack(tag, receipt=receipt)
                else:
                    self._connection.nack(tag, receipt=receipt, requeue=str(settlement == "requeue").lower())

    def close(self) -> None:
        if not self._failure:
            with suppress(HinnyError), self._answered(maybe_sent=False, seconds=2):
                self._connection.send_frame("DISCONNECT", {"receipt": self._receipt()})
        self._cut()

    def _route(self, name: str, artemis_header: str) -> tuple[str, dict[str, str]]:
        if name.startswith("/"):
            return name, {}
        return (name, {artemis_header: "ANYCAST"}) if "Artemis" in self._server else (f"/queue/{name}", {})

    def _receipt(self) -> str:
        receipt = str(next(self._receipts))
        with self._changed:
            self._awaited.add(receipt)
        return receipt

    @contextmanager
    def _answered(self, *, maybe_sent: bool, seconds: float | None = None) -> Iterator[None]:
        """Waits, after the block, for the receipts that it asked for."""
        seconds = seconds or self._address.timeout
        # A write to a broker that has stopped reading has no timeout of its own.
        watchdog = threading.Timer(seconds, self._cut, [f"did not answer within {seconds:g} s."])
        watchdog.daemon = True
        watchdog.start()
        try:
            yield
            with self._changed:
                self._changed.wait_for(lambda: self._failure or not self._awaited)
                if self._awaited:
                    raise self._error(maybe_sent)
        except (StompException, OSError, AttributeError):  # The last, when stomp.py has dropped its socket.
            self._fail("closed the connection.")
            raise self._error(maybe_sent) from None
        finally:
            watchdog.cancel()

    def _error(self, maybe_sent: bool) -> HinnyError:
        message = f"{self._address} {self._failure}"
        if any(word in self._complaint for word in (_REFUSALS if maybe_sent else _REFUSALS + _OBJECTIONS)):
            return Misconfigured(message)
        return (MaybeOutage if maybe_sent and self._complaint else Unavailable)(
            message, maybe_sent=maybe_sent
        )

    def _fail(self, reason: str, complaint: str = "") -> None:
        with self._changed:
            if self._failure is None or (complaint and not self._complaint):
                self._failure, self._complaint = reason, complaint
            self._changed.notify_all()
        self.wake()

    def _cut(self, reason: str = "was disconnected from.") -> None:
        self._fail(reason)
        if connected := self._connection.transport.socket:
            with suppress(OSError):
                # Beneath any TLS, so that the reading thread sees the end and clears up.
                socket.socket.shutdown(connected, socket.SHUT_RDWR)

    def on_connected(self, frame: Any) -> None:
        self._server = frame.headers.get("server", "")
        self._arrived("connected")

    def on_receipt(self, frame: Any) -> None:
        self._arrived(frame.headers["receipt-id"])

    def _arrived(self, receipt: str) -> None:
        with self._changed:
            self._awaited.discard(receipt)
            if not self._awaited:
                self._changed.notify_all()

    def on_error(self, frame: Any) -> None:
        detail = (frame.body or b"").decode(errors="replace").strip().partition("\n")[0]
        said = scrub(f"{frame.headers.get('message', '')}: {detail}")[:400]
        if "inequivalent" in said:
            said += '. To use a queue with settings of its own, name it "/amq/queue/NAME".'
        self._fail(f"answered {said}", said.lower())

    def on_disconnected(self) -> None:
        self._fail("closed the connection.")

    def on_heartbeat_timeout(self) -> None:
        self._cut("has gone silent.")

    def on_message(self, frame: Any) -> None:
        given = frame.headers
        id = given.get(_OUR_ID) or given.get(_AMQP_ID if "RabbitMQ" in self._server else "message-id")
        headers = {name: value for name, value in given.items() if name not in _NOT_SHOWN}
        redelivered, tag = given.get("redelivered") == "true", given.get("ack") or given["message-id"]
        self._deliver(Message(frame.body, id, headers, given.get("content-type"), redelivered, (self, tag)))
