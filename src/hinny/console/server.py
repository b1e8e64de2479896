"""Puts the console's parts together, and serves them."""

from __future__ import annotations

import os
import re
import secrets
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress

import python_multipart  # noqa: F401  # starlette asks for it only at the first form.
from starlette.applications import Starlette
from starlette.types import ASGIApp

from hinny.console.app import Console
from hinny.console.guard import Guard
from hinny.console.probes import Probes, Served
from hinny.console.site import Site
from hinny.model.errors import UsageError
from hinny.operations import Location, open_home
from hinny.operations.launches import TOKEN_VARIABLE
from hinny.triggers.web_server import WebServer, why_not

USUAL_PORT = 8347


def _listen(application: ASGIApp, site: Site, port: int | None) -> WebServer:
    # Any other port will do only for someone who reads the address.
    if port is None and site.is_private:
        with suppress(UsageError):
            return _listen(application, site, USUAL_PORT)
        port = 0
    port = USUAL_PORT if port is None else port
    try:
        return WebServer(application, site.host, port, patience=2)
    except OSError as error:
        raise UsageError(
            f"The console cannot listen on port {port} of {site.host}: {why_not(error)}."
        ) from None


@contextmanager
def serving(
    port: int | None, location: Location, site: Site, served: Served | None, *, pages: bool
) -> Iterator[str]:
    shared = os.environ.get(TOKEN_VARIABLE, "").strip()
    if shared and not re.fullmatch(r"[A-Za-z0-9_-]{16,}", shared):
        raise UsageError(f"{TOKEN_VARIABLE} must be at least 16 letters, digits, hyphens or underscores.")
    token = shared or secrets.token_urlsafe(24)
    with open_home(location) as home:
        probes = Probes(home, served)
        application = (
            Console(home, site, probes).application() if pages else Starlette(routes=probes.routes())
        )
        application.router.redirect_slashes = False
        with closing(_listen(Guard(application, token, site), site, port)) as server:
            address = site.address(server.port) + ("" if pages else "metrics")
            # What a replica prints goes into a log, which more people read than may have the token.
            yield address if shared and not site.is_private else f"{address}?token={token}"
