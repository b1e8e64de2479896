"""The endpoints on one host and port share a server, which runs while any of them is open."""

from __future__ import annotations

import threading
from collections import defaultdict
from collections.abc import Callable

from hinny.model.errors import Misconfigured, UsageError
from hinny.triggers.requests import Route

_Address = tuple[str, int]
_routes: defaultdict[_Address, list[Route]] = defaultdict(list)
#: The port that each server has, and the function that stops it.
_servers: dict[_Address, tuple[int, Callable[[], None]]] = {}
_lock = threading.RLock()


def expect(address: _Address, route: Route) -> None:
    """Until it is open its path is answered with 503, since after a 404 no caller tries again."""
    with _lock:
        if route not in _routes[address]:
            _routes[address].append(route)


def open_route(address: _Address, route: Route) -> int:
    """Returns the port, which the system chooses if it is given as 0."""
    # Only now, since the web libraries take a while to import.
    from hinny.triggers.answering import Endpoints
    from hinny.triggers.web_server import WebServer, why_not

    host, port = address
    with _lock:
        if any(other.is_open and other.clashes_with(route) for other in _routes[address]):
            raise UsageError(f"Another trigger already listens at {route.path} on port {port}.")
        expect(address, route)
        if address not in _servers:
            try:
                server = WebServer(Endpoints(_routes[address]), host, port)
            except OSError as error:
                raise Misconfigured(
                    f"Port {port} on {host} cannot be listened at: {why_not(error)}."
                ) from None
            _servers[address] = server.port, server.close
        route.is_open = True
        return _servers[address][0]


def close_route(address: _Address, route: Route) -> None:
    """The last one of a port returns once every answer has been written."""
    with _lock:
        route.is_open = False
        if any(each.is_open for each in _routes[address]):
            return
        del _routes[address]
        _, stop = _servers.pop(address)
    stop()
