"""No Artemis is at hand, so a stand-in gives its name and keeps what it is asked."""

import socket
import threading

import pytest

from hinny.connectors import queue
from tests.servers import wait_until


def serve(listener, frames):
    with listener.accept()[0] as connection:
        pending = b""
        while data := connection.recv(4096):
            *whole, pending = (pending + data).split(b"\0")
            for frame in whole:
                command, *lines = frame.decode().strip().split("\n")
                frames[command] = headers = dict(line.split(":", 1) for line in lines)
                if command == "CONNECT":
                    connection.sendall(b"CONNECTED\nversion:1.2\nserver:ActiveMQ-Artemis/2.40.0\n\n\0")
                else:
                    connection.sendall(f"RECEIPT\nreceipt-id:{headers['receipt']}\n\n\0".encode())


@pytest.mark.parametrize(("batch_size", "window"), [(1, "0"), (100, "1638400")])
def test_artemis_is_given_its_window_in_bytes(batch_size, window):
    frames = {}
    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, args=(listener, frames), daemon=True).start()
        url = f"stomp://127.0.0.1:{listener.getsockname()[1]}"
        with queue.Consumer(url, "orders", batch_size=batch_size) as consumer:
            wait_until(lambda: consumer.receive(0.01) or "SUBSCRIBE" in frames)
    assert frames["SUBSCRIBE"]["consumer-window-size"] == window
    assert "activemq.prefetchSize" not in frames["SUBSCRIBE"]
