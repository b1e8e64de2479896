"""The three ways to get a session."""

from __future__ import annotations

import base64
import json
import secrets
import time
from typing import Any
from urllib.parse import parse_qsl
from xml.etree.ElementTree import ParseError, fromstring

from hinny.model.errors import needs_extra
from hinny.testing.salesforce.schema import long_id
from hinny.testing.salesforce.wire import Reply, Request, json_reply

CLIENT_ID, CLIENT_SECRET = "test-client-id", "test-client-secret"
USERNAME, PASSWORD, SECURITY_TOKEN = "integration@example.test", "test-password", "test-security-token"

_USER_ID = "005Hn0000000001IAA"
_PARTNER = "urn:partner.soap.sforce.com"
_ENVELOPE = (
    '<?xml version="1.0" encoding="UTF-8"?>'
    '<soapenv:Envelope xmlns:soapenv="http://schemas.xmlsoap.org/soap/envelope/" '
    f'xmlns="{_PARTNER}" xmlns:sf="urn:fault.partner.soap.sforce.com">'
    "<soapenv:Body>{}</soapenv:Body></soapenv:Envelope>"
)


class Logins:
    def __init__(self, url: str, *, sandbox: bool) -> None:
        self.url = url
        self._org_id = long_id(f"00DHn0{secrets.randbelow(10**9):09d}")
        self._audience = f"https://{'test' if sandbox else 'login'}.salesforce.com"
        self.sessions: set[str] = set()
        self.granted = 0
        self.jwt_key: Any = None

    def trust(self, pem: bytes) -> None:
        with needs_extra("salesforce"):
            from cryptography import x509
            from cryptography.hazmat.primitives.serialization import load_pem_public_key
        is_certificate = b"CERTIFICATE" in pem
        self.jwt_key = (
            x509.load_pem_x509_certificate(pem).public_key() if is_certificate else load_pem_public_key(pem)
        )

    def oauth(self, request: Request) -> Reply:
        is_form = request.headers.get_content_type() == "application/x-www-form-urlencoded"
        form = dict(parse_qsl(request.body.decode(errors="replace"))) if is_form else {}
        grant = form.get("grant_type")
        refusal: tuple[str, str] | None = ("unsupported_grant_type", "grant type not supported")
        if request.method != "POST":
            refusal = ("invalid_request", "must use HTTP POST")
        elif grant == "client_credentials":
            basic = "Basic " + base64.b64encode(f"{CLIENT_ID}:{CLIENT_SECRET}".encode()).decode()
            in_form = (form.get("client_id"), form.get("client_secret")) == (CLIENT_ID, CLIENT_SECRET)
            right = in_form or request.headers.get("Authorization") == basic
            refusal = None if right else ("invalid_client", "invalid client credentials")
        elif grant == "urn:ietf:params:oauth:grant-type:jwt-bearer":
            problem = self._check_assertion(form.get("assertion", ""))
            refusal = ("invalid_grant", problem) if problem else None
        if refusal:
            return json_reply({"error": refusal[0], "error_description": refusal[1]}, 400)
        return json_reply(
            {
                "access_token": self._new_session(),
                "instance_url": self.url,
                "id": f"{self.url}/id/{self._org_id}/{_USER_ID}",
                "token_type": "Bearer",
                "issued_at": str(int(time.time() * 1000)),
                "signature": secrets.token_urlsafe(32),
            }
        )

    def _check_assertion(self, assertion: str) -> str | None:
        if self.jwt_key is None:
            return "user hasn't approved this consumer"
        from cryptography.exceptions import InvalidSignature
        from cryptography.hazmat.primitives.asymmetric.padding import PKCS1v15
        from cryptography.hazmat.primitives.hashes import SHA256

        try:
            header, claims, signature = (
                base64.urlsafe_b64decode(part + "==") for part in assertion.split(".")
            )
            self.jwt_key.verify(signature, assertion.rpartition(".")[0].encode(), PKCS1v15(), SHA256())
            said = json.loads(claims)
            if json.loads(header)["alg"] != "RS256" or (said["iss"], said["sub"]) != (CLIENT_ID, USERNAME):
                return "invalid assertion"
            if said["aud"] != self._audience:
                return "audience is invalid"
            return None if 0 < float(said["exp"]) - time.time() <= 300 else "expired authorization code"
        except (ValueError, KeyError, TypeError, InvalidSignature):
            return "invalid assertion"

    def soap(self, request: Request, version: int) -> Reply:
        if request.headers.get_content_type() != "text/xml" or "SOAPAction" not in request.headers:
            return _fault(
                "INVALID_OPERATION", "A content type of text/xml and a SOAPAction header are required"
            )
        if version >= 65:
            return _fault("INVALID_OPERATION", "SOAP API login() is not available in this API version")
        try:
            document = fromstring(request.body)
        except (ParseError, ValueError):
            return _fault("INVALID_OPERATION", "The request is not well-formed XML")
        given = [
            document.findtext(f".//{{{_PARTNER}}}login/{{{_PARTNER}}}{name}")
            for name in ("username", "password")
        ]
        if given != [USERNAME, PASSWORD + SECURITY_TOKEN]:
            return _fault("INVALID_LOGIN", "Invalid username, password, security token; or user locked out.")
        return _soap_reply(
            200,
            "<loginResponse><result><passwordExpired>false</passwordExpired><sandbox>false</sandbox>"
            f"<serverUrl>{self.url}/services/Soap/u/{version}.0/{self._org_id[:15]}</serverUrl>"
            f"<sessionId>{self._new_session()}</sessionId><userId>{_USER_ID}</userId>"
            f"<userInfo><organizationId>{self._org_id}</organizationId></userInfo></result></loginResponse>",
        )

    def _new_session(self) -> str:
        session = f"{self._org_id[:15]}!{secrets.token_hex(24)}"
        self.sessions.add(session)
        self.granted += 1
        return session


def _soap_reply(status: int, content: str) -> Reply:
    return Reply(status, _ENVELOPE.format(content).encode(), "text/xml;charset=UTF-8")


def _fault(code: str, message: str) -> Reply:
    return _soap_reply(
        500,
        f"<soapenv:Fault><faultcode>{code}</faultcode><faultstring>{code}: {message}</faultstring><detail>"
        f"<sf:LoginFault><sf:exceptionCode>{code}</sf:exceptionCode><sf:exceptionMessage>{message}"
        "</sf:exceptionMessage></sf:LoginFault></detail></soapenv:Fault>",
    )
