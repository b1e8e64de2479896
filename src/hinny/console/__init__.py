"""The web console: pages, JSON and metrics over the same store and operations as the command."""

from __future__ import annotations

from contextlib import AbstractContextManager
from pathlib import Path

from hinny.model.errors import needs_extra
from hinny.operations.instances import Standing

__all__ = ["start", "write_page"]


def start(port: int | None = None, *, home: Path | None = None) -> AbstractContextManager[str]:
    """Serves on 127.0.0.1 from a background thread, and gives the address with its token.

    Without a port it takes the usual one, or any if that is taken; 0 is any. Print the address as it is:
    logging masks its token.
    """
    with needs_extra("console"):
        from hinny.console.server import serving
    return serving(port, home)


def write_page(now: Standing, path: Path) -> None:
    """The instance's page as one file, with no script, link or record."""
    with needs_extra("console"):
        from hinny.console.rendering import render
    from hinny.console.views import InstanceView

    path.write_bytes(render("instance.html", link=None, launch=None, asked=None, view=InstanceView(now)))
