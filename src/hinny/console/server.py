"""Runs the console's application on loopback."""

from __future__ import annotations

import os
import re
import secrets
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import uvicorn

from hinny.console.app import Console
from hinny.console.guard import TOKEN_VARIABLE, Guard
from hinny.model.errors import UsageError
from hinny.operations import open_home

USUAL_PORT = 8347


def _listen(port: int | None) -> socket.socket:
    if port is None:
        with suppress(UsageError):
            return _listen(USUAL_PORT)
    try:
        return socket.create_server(("127.0.0.1", port or 0))
    except OSError as error:
        reason = os.strerror(error.errno or 0)
        raise UsageError(f"The console cannot listen on port {port}: {reason}. Choose another.") from error


def _token() -> str:
    token = os.environ.get(TOKEN_VARIABLE) or secrets.token_urlsafe(24)
    if not re.fullmatch(r"[A-Za-z0-9_-]{16,}", token):
        raise UsageError(f"{TOKEN_VARIABLE} must be at least 16 letters, digits, hyphens or underscores.")
    return token


@contextmanager
def serving(port: int | None, home_path: Path | None) -> Iterator[str]:
    token = _token()
    with open_home(home_path) as home, _listen(port) as listener:
        # Its connections inherit this. Without it, the body of an answer may wait for an acknowledgement.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        config = uvicorn.Config(
            Guard(Console(home, token).application(), token),
            log_config=None,
            # An access log would hold the token, and the values searched for.
            access_log=False,
            lifespan="off",
            ws="none",
            proxy_headers=False,
            server_header=False,
            timeout_graceful_shutdown=2,
        )
        config.load()
        server = uvicorn.Server(config)
        address = f"http://127.0.0.1:{listener.getsockname()[1]}/?token={token}"
        thread = threading.Thread(target=server.run, args=([listener],), name="hinny-console", daemon=True)
        thread.start()
        try:
            yield address
        finally:
            server.should_exit = True
            thread.join()
