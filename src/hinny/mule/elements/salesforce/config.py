"""An org, and how to sign in to it."""

from __future__ import annotations

import os
from typing import Any
from urllib.parse import unquote, urlsplit

from hinny.connectors import salesforce
from hinny.model.errors import Misconfigured
from hinny.mule.compiler.compiler import Compiler
from hinny.mule.compiler.table import ERROR_TYPES, mule3, mule4
from hinny.mule.elements import tls
from hinny.mule.reading.markup import Node

_LOGIN = "https://login.salesforce.com"
_CONFIGS = ("salesforce:sfdc-config", "sfdc:config", "sfdc:cached-basic-config")
_BY_PASSWORD = (
    "basic-connection",
    "cached-basic-connection",
    "oauth-user-pass-connection",
    "cached-oauth-user-pass-connection",
)
_BY_KEY = ("jwt-connection", "oauth-jwt-connection", "cached-oauth-jwt-connection")
_BY_SECRET = ("oauth-client-credentials-connection", "config-with-oauth-client-credentials-connection")


def _classify(error: Exception) -> str:
    return "CONNECTIVITY" if isinstance(error, Misconfigured) else "INVALID_INPUT"


ERROR_TYPES["salesforce"] = ERROR_TYPES["sfdc"] = "SALESFORCE", _classify


@mule4.config(_CONFIGS[0])
@mule3.config(*_CONFIGS[1:])
def _config(compiler: Compiler, node: Node) -> salesforce.Client:
    own = compiler.properties.get(f"hinny.salesforce.{node.need('name')}.url")
    if own and (client := _elsewhere(compiler, own, compiler.properties.get("hinny.tls.caFile"))):
        node.ignore_all()
        return client
    login = node if compiler.version == 3 else node.need_child(*_BY_PASSWORD, *_BY_KEY, *_BY_SECRET)
    node.ignore("fetchAllApexSoapMetadata", "fetchAllApexRestMetadata", "readTimeout", "readTimeoutUnit")
    login.ignore(
        "readTimeout", "connectionTimeout", "connectionTimeoutUnit", "loginRequestTimeout", "apiVersion"
    )
    login.ignore(
        "disableSessionInvalidation", "maxEntries", "entryTtl", "expirationInterval", "timeObjectStore"
    )
    options: dict[str, Any] = {"ca_file": tls.files_for(compiler, login)["ca_file"]}
    addresses = ("url", "tokenEndpoint", "authorizationUrl")
    login.ignore(*addresses)
    url = own or next(filter(None, map(login.fixed, addresses)), "")
    if login.name in _BY_SECRET:
        grant = login.child("oauth-client-credentials") or login
        grant.ignore("tokenUrl")
        url = own or grant.fixed("tokenUrl", url)
        options |= {"client_id": grant.fixed("clientId"), "client_secret": grant.secret("clientSecret")}
    elif login.name in _BY_KEY:
        login.ignore("keyStore", "storePassword", "certificateAlias")
        if not (key_file := compiler.properties.get("hinny.salesforce.keyFile")):
            raise login.refusal(
                "Java key stores are not read. Export the key as PEM: -D hinny.salesforce.keyFile=FILE"
            )
        options |= {
            "client_id": login.fixed("consumerKey"),
            "username": login.fixed("principal"),
            "audience": login.fixed("audienceUrl") or None,
            "key_file": key_file,
        }
    else:
        login.ignore("consumerKey", "consumerSecret")
        options |= {"username": login.fixed("username"), "password": login.secret("password")}
        options["security_token"] = login.secret("securityToken")
    return salesforce.Client(url or _LOGIN, **options)


def _elsewhere(compiler: Compiler, url: str, ca_file: str | None) -> salesforce.Client | None:
    """The org that a property names, if its login comes with it: in the URL, or in the environment."""
    if (parts := urlsplit(url)).password:
        compiler.properties.note_secret(password := unquote(parts.password))
        address = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}"
        return salesforce.Client(
            address, username=unquote(parts.username or ""), password=password, ca_file=ca_file
        )
    is_named = url.rstrip("/") == os.environ.get("SALESFORCE_URL", "").rstrip("/")
    return salesforce.Client.from_environment(ca_file=ca_file) if is_named else None


def client_of(compiler: Compiler, node: Node) -> salesforce.Client:
    node.ignore("readTimeout", "readTimeoutUnit")
    client: salesforce.Client = compiler.config(node, *_CONFIGS)
    return client
