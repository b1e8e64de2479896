"""A network namespace with only loopback, on which some of this machine's loopback ports are relayed."""

import ctypes
import os
import select
import socket
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

_NEW_NETWORK = 0x40000000


class Namespace:
    """One thread lives in it, and does there whatever `call` is given. Raises `OSError` without the right."""

    def __init__(self, *ports):
        self._thread = ThreadPoolExecutor(1)
        libc = ctypes.CDLL(None, use_errno=True)
        if code := self.call(lambda: libc.unshare(_NEW_NETWORK) and ctypes.get_errno()):
            raise OSError(code, os.strerror(code))
        self.connect()
        self._listeners = [self.call(socket.create_server, ("127.0.0.1", port)) for port in ports]
        for listener in self._listeners:
            threading.Thread(target=_accept, args=[listener], daemon=True).start()

    def call(self, function, *arguments, **options):
        return self._thread.submit(function, *arguments, **options).result()

    def connect(self):
        self.call(subprocess.run, ["ip", "link", "set", "lo", "up"], check=True)

    def cut_off(self):
        """Packets are lost, and neither end of a connection is told."""
        self.call(subprocess.run, ["ip", "link", "set", "lo", "down"], check=True)

    def close(self):
        for listener in self._listeners:
            listener.close()
        self._thread.shutdown()


def _accept(listener):
    with suppress(OSError):
        while True:
            threading.Thread(target=_relay, args=listener.accept()[:1], daemon=True).start()


def _relay(client):
    with client, suppress(OSError), socket.create_connection(client.getsockname()) as server:
        other = {client: server, server: client}
        for each in other:
            each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while True:
            for source in select.select(list(other), [], [])[0]:
                if not (data := source.recv(65536)):
                    return
                other[source].sendall(data)
