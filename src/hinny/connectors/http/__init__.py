"""HTTP: a client for steps, a paged source, a bulk sink, and addresses to notify."""

from hinny.connectors.http.auth import Auth, Basic, Bearer, OAuth
from hinny.connectors.http.client import Client
from hinny.connectors.http.notices import heartbeat, webhook
from hinny.connectors.http.paging import Cursor, NextLink, Offset, PageNumber
from hinny.connectors.http.response import NotFound, Rejected, Response, ServerError, StatusError
from hinny.connectors.http.sink import write
from hinny.connectors.http.source import read

__all__ = [
    "Auth",
    "Basic",
    "Bearer",
    "Client",
    "Cursor",
    "NextLink",
    "NotFound",
    "OAuth",
    "Offset",
    "PageNumber",
    "Rejected",
    "Response",
    "ServerError",
    "StatusError",
    "heartbeat",
    "read",
    "webhook",
    "write",
]
