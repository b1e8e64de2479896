"""The three ways to get a session. A credential may be None until then, so that a job loads without it."""

from __future__ import annotations

import base64
import json
import logging
import re
import time
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit
from xml.etree.ElementTree import ParseError, fromstring
from xml.sax.saxutils import escape

from hinny.connectors.http.auth import FORM, required
from hinny.connectors.http.response import Response, StatusError, dig
from hinny.connectors.http.transport import Transport
from hinny.connectors.http.urls import encode_form, origin_of
from hinny.connectors.network import FilePath
from hinny.masking.secrets import register
from hinny.model.errors import Misconfigured, Unavailable, UsageError, needs_extra
from hinny.model.hosts import is_local

_log = logging.getLogger("hinny.connectors.salesforce")
# Later versions have no login call.
_SOAP_PATH = "/services/Soap/u/64.0"
_SOAP_LOGIN = (
    '<?xml version="1.0" encoding="utf-8"?><e:Envelope xmlns:e="http://schemas.xmlsoap.org/soap/envelope/">'
    '<e:Body><login xmlns="urn:partner.soap.sforce.com"><username>{}</username><password>{}</password>'
    "</login></e:Body></e:Envelope>"
)


class Session(NamedTuple):
    origin: str
    authorization: str
    #: The org's Id, which outlasts its addresses.
    org: str

    def __repr__(self) -> str:
        return f"Session({self.origin})"


def secure_origin(url: str) -> str:
    origin = origin_of(url if "://" in url else f"https://{url}")
    if origin.startswith("http:") and not is_local(urlsplit(origin).hostname):
        raise UsageError(f"{origin} is not encrypted. Salesforce's address starts with https://.")
    return origin


def audiences(origin: str) -> list[str]:
    """Those that a JWT may need, the likelier first. Sandboxes and scratch orgs want the one for tests."""
    is_test = re.search(r"\.(sandbox|scratch)\.|//test\.|--", origin)
    return [
        f"https://{name}.salesforce.com" for name in (("test", "login") if is_test else ("login", "test"))
    ]


@dataclass(repr=False, kw_only=True)
class Login:
    origin: str | None
    client_id: str | None
    client_secret: str | None
    username: str | None
    key_file: FilePath | None
    private_key: str | None
    audience: str | None
    password: str | None
    security_token: str | None

    def __post_init__(self) -> None:
        register(self.client_secret, self.private_key, self.password, self.security_token)
        self._warned = False

    def session(self, transport: Transport) -> Session:
        origin = required(self.origin, "Salesforce's URL")
        if self.key_file or self.private_key:
            return self._jwt(transport, origin)
        if self.password and not self.client_secret:
            return self._soap(transport, origin, self.password + (self.security_token or ""))
        return _oauth(
            transport,
            origin,
            grant_type="client_credentials",
            client_id=required(self.client_id, "Salesforce's client_id"),
            client_secret=required(self.client_secret, "Salesforce's client_secret"),
        )

    def _jwt(self, transport: Transport, origin: str) -> Session:
        grant, refusals = "urn:ietf:params:oauth:grant-type:jwt-bearer", []
        for audience in [self.audience] if self.audience else audiences(origin):
            try:
                return _oauth(transport, origin, grant_type=grant, assertion=self._assertion(audience))
            except Misconfigured as refusal:
                refusals.append(refusal)
        raise min(refusals, key=lambda refusal: "audience" in str(refusal))

    def _assertion(self, audience: str) -> str:
        with needs_extra("salesforce"):
            from cryptography.hazmat.primitives import hashes, serialization
            from cryptography.hazmat.primitives.asymmetric import padding, rsa
        try:
            pem = Path(self.key_file).read_bytes() if self.key_file else (self.private_key or "").encode()
            key = serialization.load_pem_private_key(pem, None)
        except OSError as error:
            raise Misconfigured(f"The key file cannot be read: {error.strerror}.") from None
        except (ValueError, TypeError):
            key = None
        if not isinstance(key, rsa.RSAPrivateKey):
            raise Misconfigured("A JWT login takes an RSA private key in PEM form, with no passphrase.")
        claims = {
            "iss": required(self.client_id, "Salesforce's client_id"),
            "sub": required(self.username, "Salesforce's username"),
            "aud": audience,
            "exp": int(time.time()) + 180,
        }
        signed = b".".join(_base64(json.dumps(part).encode()) for part in ({"alg": "RS256"}, claims))
        return (signed + b"." + _base64(key.sign(signed, padding.PKCS1v15(), hashes.SHA256()))).decode()

    def _soap(self, transport: Transport, origin: str, password: str) -> Session:
        if not self._warned:
            self._warned = True
            _log.warning("Salesforce is retiring the password login. Move to client credentials or JWT.")
        body = _SOAP_LOGIN.format(escape(required(self.username, "Salesforce's username")), escape(password))
        headers = {"content-type": "text/xml; charset=utf-8", "soapaction": "login"}
        response = transport.send("POST", origin + _SOAP_PATH, headers, body.encode())
        try:
            document = fromstring(response.body)
        except (ParseError, ValueError):
            raise _failure(response) from None
        token, server, org, fault = (
            document.findtext(f".//{{*}}{name}")
            for name in ("sessionId", "serverUrl", "organizationId", "faultstring")
        )
        if token and server:
            return _session(server, token, org)
        if fault and not fault.startswith(("SERVER_UNAVAILABLE", "REQUEST_LIMIT_EXCEEDED")):
            raise Misconfigured(f"Salesforce refused the login. {fault}")
        raise _failure(response)


def _oauth(transport: Transport, origin: str, **form: str) -> Session:
    headers = {"content-type": FORM, "accept": "application/json"}
    response = transport.send("POST", f"{origin}/services/oauth2/token", headers, encode_form(form).encode())
    try:
        answer = response.json()
    except StatusError:
        answer = None
    if (token := dig(answer, "access_token")) and (instance := dig(answer, "instance_url")):
        org = re.search(r"/id/(\w+)/", str(dig(answer, "id")))
        return _session(instance, token, org[1] if org else None)
    if response.status in (400, 401) and (reason := dig(answer, "error_description")):
        hint = " Give the org's own My Domain address." if "this domain" in reason else ""
        raise Misconfigured(f"Salesforce refused the login: {reason}.{hint}")
    raise _failure(response)


def _failure(response: Response) -> Exception:
    if response.status in (408, 429) or response.status >= 500:
        return Unavailable(response.summary(), retry_after=response.retry_after)
    return Misconfigured(f"{response.url} answered {response.status}, and granted no Salesforce session.")


def _session(url: str, token: str, org: str | None) -> Session:
    register(token)
    try:
        return Session(secure_origin(url), f"Bearer {token}", org[:15] if org else secure_origin(url))
    except UsageError as error:
        raise Misconfigured(f"The login named an address that cannot be used. {error}") from None


def _base64(data: bytes) -> bytes:
    return base64.urlsafe_b64encode(data).rstrip(b"=")
