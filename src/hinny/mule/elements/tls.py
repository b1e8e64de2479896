"""TLS contexts. Certificates are always verified, and Java's key stores are replaced by PEM files."""

from __future__ import annotations

from hinny.mule.compiler.compiler import Compiler
from hinny.mule.compiler.table import both
from hinny.mule.reading.markup import Node
from hinny.mule.runtime.visit import log


@both.config("tls:context")
def _context(compiler: Compiler, node: Node) -> dict[str, str | None]:
    node.ignore("name", "enabledProtocols", "enabledCipherSuites")
    found = _settings(compiler)
    if trust := node.child("trust-store"):
        trust.ignore("password", "type", "algorithm")
        if trust.flag("insecure") and not found["ca_file"]:
            log.warning(
                '%s: certificates are verified despite insecure="true". To trust a private authority: '
                "-D hinny.tls.caFile=FILE",
                trust.place,
            )
        if (path := trust.fixed("path")) and not found["ca_file"]:
            if not path.lower().endswith((".pem", ".crt")):
                raise trust.refusal(
                    f"{path} is a Java key store. Export it as PEM, and pass -D hinny.tls.caFile=FILE"
                )
            found["ca_file"] = str(compiler.layout.find(path))
    if keys := node.child("key-store"):
        keys.ignore(*keys.attributes)
        if not found["cert_file"]:
            raise keys.refusal(
                "Java key stores are not read. Export this one as PEM, and pass -D hinny.tls.certFile=FILE "
                "and -D hinny.tls.keyFile=FILE"
            )
    else:
        found["cert_file"] = found["key_file"] = None
    return found


def _settings(compiler: Compiler) -> dict[str, str | None]:
    return {
        f"{name}_file": compiler.properties.get(f"hinny.tls.{name}File") for name in ("ca", "cert", "key")
    }


def files_for(compiler: Compiler, node: Node) -> dict[str, str | None]:
    """The connectors' ca_file, cert_file and key_file."""
    if own := node.child("tls:context"):
        return _context(compiler, own)
    for attribute in ("tlsContext", "tlsContext-ref"):
        if node.get(attribute):
            named: dict[str, str | None] = compiler.config(node, "tls:context", attribute=attribute)
            return named
    return {**_settings(compiler), "cert_file": None, "key_file": None}
