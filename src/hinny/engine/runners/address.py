"""Which Dask schedulers may be used."""

from urllib.parse import urlsplit

from hinny.model.errors import UsageError
from hinny.model.hosts import is_local


def checked(address: str) -> str:
    """A cluster runs whatever it is sent, and answers with pickles, so beyond this machine it needs TLS."""
    full = address if "://" in address else f"tcp://{address}"
    try:
        parts = urlsplit(full)
        if parts.scheme not in ("tcp", "tls") or not parts.hostname or not parts.port:
            raise ValueError
    except ValueError:
        raise UsageError(
            f"{address!r} is no address of a Dask scheduler. Write it like tls://host:8786."
        ) from None
    if parts.scheme == "tcp" and not is_local(parts.hostname):
        raise UsageError(
            f"The Dask scheduler {address} is not on loopback, so it needs TLS. Give a tls:// address, and "
            "the certificates in Dask's configuration, under distributed.comm.tls."
        )
    return full
