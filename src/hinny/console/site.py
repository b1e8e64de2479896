"""Where the console listens, and the addresses under which it is reached."""

from __future__ import annotations

import re
from collections.abc import Sequence
from ipaddress import ip_address
from urllib.parse import urlencode

from hinny.model.errors import UsageError
from hinny.model.hosts import is_local

_HOST = r"(?P<name>\[[0-9a-f:.]+\]|[\w.-]+)(?P<port>:\d+)?"
_URL = re.compile(rf"(?P<scheme>https?)://{_HOST}(?P<prefix>(/[\w~-][\w.~-]*)*)/?", re.I | re.A)


class Site:
    """`urls` are those of a proxy, or other names of this machine. The first one's path begins each link."""

    def __init__(self, host: str = "127.0.0.1", urls: Sequence[str] = ()) -> None:
        self.host, self.origins, self._names, self.prefix = host, list[str](), {host.lower()}, ""
        for url in reversed(urls):
            if not (match := _URL.fullmatch(url)):
                raise UsageError(
                    "The console's URL looks like https://ops.example or https://ops.example/hinny."
                )
            scheme, name, port = match["scheme"].lower(), match["name"].lower(), match["port"] or ""
            is_usual = (scheme, port) in (("http", ":80"), ("https", ":443"))
            self.origins.insert(0, f"{scheme}://{name}{'' if is_usual else port}")
            self._names.add(name.strip("[]"))
            self.prefix = match["prefix"]

    @property
    def is_private(self) -> bool:
        return is_local(self.host) and not self.origins

    def answers_as(self, host: str) -> bool:
        """On any port, since a tunnel may change it. A name may be anyone's, but a number cannot."""
        if not (match := re.fullmatch(_HOST, host.lower())):
            return False
        if (name := match["name"].strip("[]")) in self._names or is_local(name):
            return True
        try:
            return bool(ip_address(name)) and not is_local(self.host)
        except ValueError:
            return False

    def link(self, path: str, **query: object) -> str:
        given = {name: value for name, value in query.items() if value not in (None, "")}
        return f"{self.prefix}{path}{'?' * bool(given)}{urlencode(given)}"

    def address(self, port: int) -> str:
        host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(self.host, self.host)
        own = f"http://{f'[{host}]' if ':' in host else host}:{port}"
        return f"{self.origins[0] if self.origins else own}{self.prefix}/"
