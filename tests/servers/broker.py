"""A real RabbitMQ, with AMQP and STOMP, plain and over TLS. All its ports are on loopback.

Outside pytest, use `with running_broker(folder) as broker`.
"""

import os
import shutil
import signal
import socket
import subprocess
import threading
import uuid
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from tests.servers import free_port, missing, wait_for_port, wait_until

# The script on the PATH switches user, and writes under /var.
RABBITMQ = Path("/usr/lib/rabbitmq/bin/rabbitmq-server")


class Rabbit:
    user, password = "tester", "broker-password"

    def __init__(self, folder, certificates=None):
        self.folder = folder = Path(folder).absolute()
        folder.mkdir(parents=True, exist_ok=True)
        self.ports = {name: free_port() for name in ("amqp", "amqps", "stomp", "stomps", "epmd", "erlang")}
        settings = {
            "listeners.tcp.1": f"127.0.0.1:{self.ports['amqp']}",
            "stomp.listeners.tcp.1": f"127.0.0.1:{self.ports['stomp']}",
            "default_user": self.user,
            "default_pass": self.password,
            "log.console": "true",
            "log.file": "false",
        }
        if certificates:
            settings |= {
                "listeners.ssl.1": f"127.0.0.1:{self.ports['amqps']}",
                "stomp.listeners.ssl.1": f"127.0.0.1:{self.ports['stomps']}",
                "ssl_options.certfile": certificates.cert_file,
                "ssl_options.keyfile": certificates.key_file,
            }
        (folder / "rabbitmq.conf").write_text(
            "".join(f"{name} = {value}\n" for name, value in settings.items())
        )
        (folder / "plugins").write_text("[rabbitmq_stomp].\n")
        (folder / "env.conf").write_text("")
        loopback = "-kernel inet_dist_use_interface {127,0,0,1}"
        self.environment = {
            "PATH": os.environ["PATH"],
            "HOME": str(folder),
            "LANG": "C.UTF-8",
            "ERL_EPMD_ADDRESS": "127.0.0.1",
            "ERL_EPMD_PORT": str(self.ports["epmd"]),
            # For every node, since RabbitMQ starts a short-lived one of its own.
            "ERL_FLAGS": f"{loopback} -start_epmd false",
            "RABBITMQ_NODENAME": "test@localhost",
            "RABBITMQ_DIST_PORT": str(self.ports["erlang"]),
            "RABBITMQ_CONF_ENV_FILE": str(folder / "env.conf"),
            "RABBITMQ_CONFIG_FILE": str(folder / "rabbitmq.conf"),
            "RABBITMQ_ENABLED_PLUGINS_FILE": str(folder / "plugins"),
            "RABBITMQ_MNESIA_BASE": str(folder / "data"),
            "RABBITMQ_LOG_BASE": str(folder),
            "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS": "+S 1 +sbwt none +sbwtdcpu none +sbwtdio none",
        }
        self.processes = []

    def url(self, scheme="amqp", port=None):
        return f"{scheme}://{self.user}:{self.password}@127.0.0.1:{port or self.ports[scheme]}"

    def start(self):
        log = self.folder / "broker.log"
        with open(log, "w") as output:
            for command, port in ((["epmd"], "epmd"), ([RABBITMQ], None)):
                options = {
                    "stdout": output,
                    "stderr": output,
                    "stdin": subprocess.DEVNULL,
                    "cwd": self.folder,
                }
                self.processes.append(
                    subprocess.Popen(command, env=self.environment, start_new_session=True, **options)
                )
                if port:
                    wait_for_port(self.ports[port])

        def started():
            assert self.processes[-1].poll() is None, log.read_text()[-3000:]
            return "Server startup complete" in log.read_text()

        wait_until(started, "RabbitMQ", 240)
        wait_for_port(self.ports["amqp"])

    def stop(self):
        """As a crash would. `start` brings it back with what it had on disk."""
        while self.processes:
            process = self.processes.pop()
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()

    @contextmanager
    def channel(self):
        import pika

        with pika.BlockingConnection(pika.URLParameters(self.url())) as connection:
            yield connection.channel()

    def new_queue(self, **arguments):
        """The name of a new, empty queue."""
        name = f"queue-{uuid.uuid4().hex[:8]}"
        with self.channel() as channel:
            channel.queue_declare(name, durable=True, arguments=arguments)
        return name

    def put(self, queue, *bodies, **properties):
        import pika

        with self.channel() as channel:
            channel.confirm_delivery()
            for body in bodies:
                channel.basic_publish("", queue, body, pika.BasicProperties(**properties))

    def waiting(self, queue):
        """How many messages are ready. Those that a consumer holds are not counted."""
        with self.channel() as channel:
            return channel.queue_declare(queue, passive=True).method.message_count

    def take(self, queue):
        """Empties the queue, and returns (properties, body) for each message."""
        taken = []
        with self.channel() as channel:
            while (got := channel.basic_get(queue, auto_ack=True))[0]:
                taken.append(got[1:])
        return taken


class Relay:
    """Passes connections on to a port on loopback, until `cut` breaks them. `is_down` refuses new ones."""

    def __init__(self, target):
        self.target, self.is_down, self._sockets = target, False, []
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with suppress(OSError):
            while True:
                near, _ = self._listener.accept()
                if self.is_down:
                    near.close()
                    continue
                far = socket.create_connection(("127.0.0.1", self.target))
                self._sockets += [near, far]
                for pair in ((near, far), (far, near)):
                    threading.Thread(target=self._copy, args=pair, daemon=True).start()

    def _copy(self, source, sink):
        with suppress(OSError):
            while data := source.recv(65536):
                sink.sendall(data)
            sink.shutdown(socket.SHUT_WR)

    def cut(self):
        while self._sockets:
            with self._sockets.pop() as each, suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)

    def stop(self):
        self._sockets.append(self._listener)
        self.cut()


@contextmanager
def running_broker(folder, certificates=None):
    server = Rabbit(folder, certificates)
    try:
        server.start()
        yield server
    finally:
        server.stop()


@pytest.fixture(scope="session")
def broker(tmp_path_factory, certificates):
    """One broker for all tests, so each takes queues of its own from `broker.new_queue()`."""
    if not (RABBITMQ.exists() and shutil.which("epmd")):
        missing("rabbitmq-server")
    with running_broker(tmp_path_factory.mktemp("rabbitmq"), certificates) as server:
        yield server


@pytest.fixture
def broker_relay(broker):
    """`broker_relay("amqp")` starts a `Relay` to the broker, whose `url` a client is given."""
    started = []

    def start(scheme):
        started.append(relay := Relay(broker.ports[scheme]))
        relay.url = broker.url(scheme, relay.port)
        return relay

    yield start
    for relay in started:
        relay.stop()
