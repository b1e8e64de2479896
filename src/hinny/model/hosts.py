"""Tells this machine from others, since only a connection to another needs TLS."""

from ipaddress import ip_address


def is_local(host: str | None) -> bool:
    """Whether it names loopback or a socket file. A name is not looked up, since that can be forged."""
    try:
        return ip_address(host or "").is_loopback
    except ValueError:
        return host is not None and (host.lower() in ("", "localhost") or host.startswith(("/", "@")))
