"""Stands between a job and PostgreSQL on loopback, and on request loses the reply to a commit."""

import socket
import threading
from contextlib import suppress


class Proxy:
    def __init__(self, server_port):
        self.lost = 0
        #: How many commits are still to pass before one's reply is lost. None loses nothing.
        self.lose_after = None
        self._server_port = server_port
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self):
        self._listener.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                threading.Thread(target=self._serve, args=self._listener.accept()[:1], daemon=True).start()

    def _serve(self, client):
        with client, suppress(OSError), socket.create_connection(("127.0.0.1", self._server_port)) as server:
            for each in (client, server):
                each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            threading.Thread(target=self._forward, args=(client, server), daemon=True).start()
            with suppress(OSError):
                while (reply := server.recv(65536)) and not self._loses(reply):
                    client.sendall(reply)
            # Also after a reset: closing alone tells the client nothing while `_forward` waits on its socket.
            for each in (client, server):
                each.shutdown(socket.SHUT_RDWR)

    def _loses(self, reply):
        if self.lose_after is None or b"COMMIT\0" not in reply:
            return False
        self.lose_after -= 1
        if self.lose_after >= 0:
            return False
        self.lose_after, self.lost = None, self.lost + 1
        return True

    @staticmethod
    def _forward(client, server):
        with suppress(OSError):
            while request := client.recv(65536):
                server.sendall(request)
        with suppress(OSError):
            server.shutdown(socket.SHUT_RDWR)
