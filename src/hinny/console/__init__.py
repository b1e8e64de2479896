"""The web console: pages, JSON and metrics over the same store and operations as the command."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from hinny.console.site import Site
from hinny.model.errors import needs_extra
from hinny.operations import Location
from hinny.operations.instances import Standing

__all__ = ["start", "write_page"]


def start(
    port: int | None = None,
    *,
    home: Location = None,
    host: str = "127.0.0.1",
    urls: Sequence[str] = (),
    served: Any = None,
    pages: bool = True,
) -> AbstractContextManager[str]:
    """Serves from a background thread, and gives the address that signs a browser in.

    Without a port it takes the usual one, or any if that is taken; 0 is any. Print the address as it is:
    logging masks its token. `served` is the `Server` that the probes tell of. Without `pages` there are
    only those, and the metrics.
    """
    with needs_extra("console"):
        from hinny.console.server import serving
    return serving(port, home, Site(host, urls), served, pages=pages)


def write_page(now: Standing, path: Path) -> None:
    """The instance's page as one file, with no script, link or record."""
    with needs_extra("console"):
        from hinny.console.rendering import render
    from hinny.console.views import InstanceView

    path.write_bytes(render("instance.html", link=None, launches=[], asked=None, view=InstanceView(now)))
