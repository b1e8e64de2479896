"""A relay in front of a test's own database server, which can lose the reply to a COMMIT."""

import select
import socket
import socketserver
import threading
from contextlib import contextmanager, suppress


class _Relay(socketserver.BaseRequestHandler):
    def handle(self):
        relay, client = self.server, self.request
        with suppress(OSError), socket.create_connection(relay.upstream) as upstream:
            committing = False
            while True:
                for source in select.select([client, upstream], [], [])[0]:
                    data = source.recv(65536)
                    if not data:
                        return
                    if source is client:
                        committing = data.rstrip(b"\0").endswith(b"COMMIT") and b"AUTOCOMMIT" not in data
                        upstream.sendall(data)
                        continue
                    if committing:
                        relay.commits += 1
                        if relay.commits in relay.lose:
                            return
                    client.sendall(data)


@contextmanager
def losing_replies(target, *commits):
    """Yields a URL on which the commits with these numbers take effect, and the line then goes dead."""
    server = target.server
    with socketserver.ThreadingTCPServer((server.host, 0), _Relay) as relay:
        relay.daemon_threads = True
        relay.upstream, relay.commits, relay.lose = (server.host, server.port), 0, commits
        threading.Thread(target=relay.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield target.url.replace(f":{server.port}/", f":{relay.server_address[1]}/")
            assert relay.commits >= max(commits), "no reply was lost"
        finally:
            relay.shutdown()
