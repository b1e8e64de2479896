"""Where `job.notify` can send: a webhook for trouble, and a monitor that expects to hear of good runs."""

from __future__ import annotations

import html
from collections.abc import Callable
from dataclasses import asdict
from typing import Any
from urllib.parse import urlsplit

from hinny.connectors.http.client import Client
from hinny.connectors.http.response import StatusError
from hinny.masking.secrets import register
from hinny.model.errors import UsageError
from hinny.model.notice import Heartbeat, Notice

_SHORTEST_KEY = 16


class _Address:
    """Whoever knows such an address can write to it, so its path is a secret."""

    def __init__(self, url: str, options: dict[str, Any]) -> None:
        if not isinstance(url, str) or not url.strip():
            raise UsageError(f"Give the URL to call, not {url!r}.")
        self._client = Client(url.strip(), **{"timeout": 10, **options})
        path = urlsplit(self._client.url).path.strip("/")
        register(path if len(path) >= _SHORTEST_KEY else None)

    def call(self, method: str, **content: Any) -> None:
        # Every status is allowed, or the client would sit out a Retry-After while the job waits to end.
        response = self._client.request(method, allow=range(600), **content)
        self._client.close()
        if response.status >= 300:
            raise StatusError(response.summary(), response)


def webhook(url: str, **options: Any) -> Callable[[Notice], None]:
    """Posts each notice as JSON that Slack's incoming webhooks take. `options` are those of `Client`."""
    address = _Address(url, options)

    def webhook(notice: Notice) -> None:
        # Slack reads &, < and > as markup, by which a record's text could call a whole channel.
        body = {**asdict(notice), "text": html.escape(notice.text, quote=False), "mrkdwn": False}
        address.call("POST", json=body, idempotency_key=f"notice-{notice.at}")

    return webhook


class _Monitor(_Address, Heartbeat):
    def beat(self) -> None:
        self.call("GET")


def heartbeat(url: str, **options: Any) -> Heartbeat:
    """Gets the URL after each good run, so that a monitor can tell when there has been none."""
    return _Monitor(url, options)
