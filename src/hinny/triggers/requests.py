"""A request as an HTTP trigger gets it, its reply, and the paths that lead to the trigger."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from email.message import Message
from typing import Any

LATER = {"Retry-After": "5"}


@dataclass(frozen=True, kw_only=True)
class HttpRequest:
    method: str
    #: Decoded, and without the query.
    path: str
    #: As it was sent, without the "?".
    query: str
    #: Looked up in any letter case.
    headers: Message = field(repr=False)
    #: What each {name} in the endpoint's path stood for.
    path_params: Mapping[str, str]
    remote_address: str
    body: bytes = field(default=b"", repr=False)


@dataclass(frozen=True)
class Reply:
    status: int = 200
    body: bytes = b""
    headers: Mapping[str, str] = field(default_factory=dict)

    @staticmethod
    def json(status: int, value: Mapping[str, Any], headers: Mapping[str, str] | None = None) -> Reply:
        body = json.dumps(value).encode() + b"\n"
        return Reply(status, body, {"Content-Type": "application/json", **(headers or {})})


class Refused(Exception):
    def __init__(self, status: int, message: str, headers: Mapping[str, str] | None = None) -> None:
        self.reply = Reply.json(status, {"error": message}, headers)


@dataclass(eq=False)
class Route:
    path: str
    methods: tuple[str, ...]
    #: Gets the request without its body, and the function that reads the body up to a size.
    answer: Callable[[HttpRequest, Callable[[int], bytes]], Reply]
    #: Its trigger has begun, and has not stopped.
    is_open: bool = False

    @property
    def parts(self) -> list[str]:
        return [part for part in self.path.split("/") if part]

    def match(self, segments: list[str]) -> dict[str, str] | None:
        parts, found = self.parts, {}
        if parts[-1:] == ["*"]:
            parts, segments = parts[:-1], segments[: len(parts) - 1]
        if len(parts) != len(segments):
            return None
        for part, segment in zip(parts, segments, strict=True):
            if part.startswith("{") and part.endswith("}"):
                found[part[1:-1]] = segment
            elif part not in ("*", segment):
                return None
        return found

    def vagueness(self) -> list[int]:
        return [2 if part == "*" else part.startswith("{") for part in self.parts]

    def clashes_with(self, other: Route) -> bool:
        shared = not (self.methods and other.methods) or set(self.methods) & set(other.methods)
        return bool(shared) and other.parts == self.parts
