"""uvicorn on a thread of its own, for the HTTP triggers and the console."""

from __future__ import annotations

import asyncio
import os
import socket
import threading

import uvicorn
from starlette.types import ASGIApp
from uvicorn.protocols.http.h11_impl import H11Protocol

#: Seconds for which a caller may say nothing.
TIMEOUT = 30
MOST_CONNECTIONS = 128


def why_not(error: OSError) -> str:
    """Why an address cannot be listened at, without the address."""
    return os.strerror(error.errno) if error.errno and error.errno > 0 else str(error.strerror)


class _Connection(H11Protocol):
    """uvicorn's own waits for ever for a first request, and hangs up on a caller that has ended its side."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.loop.call_later(TIMEOUT, lambda: None if self.cycle else transport.close())

    def eof_received(self) -> bool:  # type: ignore[override]
        if self.cycle and self.cycle.more_body and not self.cycle.response_started:
            self.send_400_response("The body ended early, so nothing was stored.")
        return bool(self.cycle and not self.cycle.more_body and not self.cycle.response_complete)


class WebServer:
    """Listens at once, or raises `OSError`. Closing waits for the answers, for up to `patience` seconds."""

    def __init__(self, application: ASGIApp, host: str, port: int, *, patience: int | None = None) -> None:
        config = uvicorn.Config(
            application,
            http=_Connection,
            loop="asyncio",
            log_config=None,
            # An access log would hold tokens, and the values searched for.
            access_log=False,
            lifespan="off",
            ws="none",
            proxy_headers=False,
            server_header=False,
            limit_concurrency=MOST_CONNECTIONS,
            timeout_graceful_shutdown=patience,
        )
        config.load()
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        self._listener = socket.create_server((host, port), family=family)
        # Its connections inherit this. Without it, the body of an answer may wait for an acknowledgement.
        self._listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.port: int = self._listener.getsockname()[1]
        self._server = uvicorn.Server(config)
        self._thread = threading.Thread(
            target=self._server.run, args=([self._listener],), name="hinny-web", daemon=True
        )
        self._thread.start()

    def close(self) -> None:
        self._server.should_exit = True
        self._thread.join()
        self._listener.close()
