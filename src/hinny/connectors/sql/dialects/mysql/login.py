"""Connects through PyMySQL. A server on another machine is verified unless the URL says otherwise."""

from __future__ import annotations

import os
import ssl
from collections.abc import Callable
from typing import Any

import pymysql
from pymysql.constants import CLIENT

from hinny.connectors.sql.address import Address
from hinny.masking import secrets
from hinny.model.errors import Misconfigured
from hinny.model.hosts import is_local

_NUMBERS = ("port", "connect_timeout", "read_timeout", "write_timeout", "client_flag", "max_allowed_packet")
_TLS_FLAGS = ("ssl_disabled", "ssl_check_hostname", "ssl_verify_cert", "ssl_verify_identity")
_TLS_OPTIONS = (*_TLS_FLAGS, "ssl_ca", "ssl_capath", "ssl_cert", "ssl_key", "ssl_key_password", "ssl_cipher")
_FLAGS = (*_TLS_FLAGS, "compress", "local_infile", "use_unicode")
_TLS_ADVICE = (
    "A server that is not on this machine is verified before it gets the password. Add ?ssl_ca=FILE to the "
    "URL to name its certificate authority. ?ssl_verify_cert=false encrypts without verifying, and "
    "?ssl_disabled=true does neither."
)


def _option(name: str, text: str) -> Any:
    if name not in _FLAGS:
        return int(text) if name in _NUMBERS else text
    if text.lower() not in ("true", "yes", "on", "1", "false", "no", "off", "0"):
        raise Misconfigured(f"The option {name} is true or false, not {text!r}.")
    return text.lower() in ("true", "yes", "on", "1")


def _context(tls: dict[str, Any], verifies: bool) -> ssl.SSLContext:
    context = ssl.create_default_context(cafile=tls.get("ca"), capath=tls.get("capath"))
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT  # The certificates that MySQL makes for itself are not.
    context.check_hostname = verifies and tls.get("check_hostname", True) and tls.get("verify_identity", True)
    context.verify_mode = ssl.CERT_REQUIRED if verifies else ssl.CERT_NONE
    if "cert" in tls:
        context.load_cert_chain(tls["cert"], tls.get("key"), tls.get("key_password"))
    if "cipher" in tls:
        context.set_ciphers(tls["cipher"])
    return context


def log_in(address: Address, make_driver: Callable[..., Any]) -> Any:
    options = {name: _option(name, text) for name, text in address.options.items() if name != "booleans"}
    is_left_to_driver = options.pop("tls", None) == "driver"
    tls = {name[4:]: options.pop(name) for name in list(options) if name in _TLS_OPTIONS}
    given = address.login("database")
    arguments = {"charset": "utf8mb4", **given, **options, "autocommit": True, "defer_connect": True}
    secrets.register(password := arguments.pop("password", None) or os.environ.get("MYSQL_PWD", ""))
    # As bytes, since the driver would encode it as Latin-1.
    arguments["password"] = password.encode()
    # So that an UPDATE counts the rows that it matched, as on other databases.
    arguments["client_flag"] = arguments.get("client_flag", 0) | CLIENT.FOUND_ROWS
    # Only the driver knows what an option file says of the host and its certificate.
    driver = make_driver(**arguments, ssl_disabled=tls.get("disabled"))
    is_verified = driver.ssl and driver.ctx.verify_mode == ssl.CERT_REQUIRED
    needs_verifying = not (driver.unix_socket or is_local(driver.host) or is_verified or is_left_to_driver)
    if not tls.get("disabled") and (needs_verifying or tls.keys() - {"disabled"}):
        is_asked_for = "ca" in tls or "capath" in tls or tls.get("verify_identity", False)
        driver = make_driver(
            **arguments, ssl=_context(tls, tls.get("verify_cert", needs_verifying or is_asked_for))
        )
    try:
        driver.connect()
    except pymysql.OperationalError as error:
        if error.args[0] == 2026 or "CERTIFICATE_VERIFY_FAILED" in str(error):
            advice = f" {_TLS_ADVICE}" * needs_verifying
            raise Misconfigured(f"Cannot connect to {address}: {error.args[-1]}.{advice}") from None
        raise
    return driver
