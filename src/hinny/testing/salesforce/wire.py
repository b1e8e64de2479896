"""Requests, replies and errors, as they travel."""

from __future__ import annotations

import json
from dataclasses import dataclass, field
from email.message import Message
from typing import Any


@dataclass
class Request:
    method: str
    path: str
    query: dict[str, str]
    headers: Message
    body: bytes

    def expect(self, content_type: str) -> None:
        if self.headers.get_content_type() != content_type:
            given = self.headers.get("Content-Type")
            raise ApiError("UNSUPPORTED_MEDIA_TYPE", f"MediaType of '{given}' is not supported", 415)

    @property
    def assigns(self) -> bool:
        """REST runs assignment rules unless it is told not to."""
        return self.headers.get("Sforce-Auto-Assign", "").upper() != "FALSE"

    def json(self) -> dict[str, Any]:
        self.expect("application/json")
        try:
            value = json.loads(self.body, parse_constant=int)
        except (ValueError, RecursionError) as error:
            raise ApiError("JSON_PARSER_ERROR", str(error)) from None
        if not isinstance(value, dict):
            raise ApiError("JSON_PARSER_ERROR", "The request's body must be a JSON object")
        return value


@dataclass
class Reply:
    status: int = 200
    body: bytes = b""
    content_type: str = "application/json;charset=UTF-8"
    headers: dict[str, str] = field(default_factory=dict)


def json_reply(value: object, status: int = 200) -> Reply:
    return Reply(status, json.dumps(value, separators=(",", ":")).encode())


class ApiError(Exception):
    """Refuses a whole request."""

    def __init__(self, code: str, message: str, status: int = 400) -> None:
        super().__init__(f"{code}: {message}")
        self.code, self.message, self.status = code, message, status

    def reply(self) -> Reply:
        return json_reply([{"message": self.message, "errorCode": self.code}], self.status)


class RowError(Exception):
    """Refuses one record of a request."""

    def __init__(self, code: str, message: str, *fields: str) -> None:
        super().__init__(f"{code}: {message}")
        self.code, self.message, self.fields = code, message, list(fields)

    def result(self) -> dict[str, Any]:
        error = {"statusCode": self.code, "message": self.message, "fields": self.fields}
        return {"success": False, "errors": [error]}


def not_found() -> ApiError:
    return ApiError("NOT_FOUND", "The requested resource does not exist", 404)


def refuse_unknown(given: dict[str, Any], *known: str) -> None:
    if unknown := given.keys() - set(known):
        raise ApiError("JSON_PARSER_ERROR", f'Unrecognized field "{min(unknown)}"')
