"""One exchange with a server: pooling, proxies, TLS, timeouts and the limit on an answer's size."""

from __future__ import annotations

import os
import re
import ssl
import threading
from collections.abc import Mapping
from urllib.parse import unquote, urlsplit
from urllib.request import getproxies, proxy_bypass

import urllib3
from urllib3 import exceptions

from hinny.connectors.http.response import NoAnswer, Rejected, Response
from hinny.connectors.http.urls import origin_of, shown
from hinny.connectors.network import FilePath, tls_context, untrusted
from hinny.masking.secrets import register, scrub
from hinny.model.errors import BadRecord, Misconfigured, Unavailable, UsageError
from hinny.model.hosts import is_local

MAX_RESPONSE_BYTES = 64 * 2**20
# Connections are opened on demand, so a pool that no step outgrows costs nothing.
_POOL_SIZE = 1024
_CONNECT_SECONDS = 10.0
_USUAL_HEADERS = {"user-agent": "hinny", "accept-encoding": "gzip"}


class Transport:
    """Safe to share between threads. Connects when it is first used."""

    def __init__(
        self,
        *,
        timeout: float,
        ca_file: FilePath | None = None,
        cert_file: FilePath | None = None,
        key_file: FilePath | None = None,
        max_bytes: int = MAX_RESPONSE_BYTES,
    ) -> None:
        if timeout <= 0:
            raise UsageError("timeout must be more than zero.")
        self._seconds = timeout
        self._timeout = urllib3.Timeout(connect=min(timeout, _CONNECT_SECONDS), read=timeout)
        self._tls_files = (ca_file, cert_file, key_file)
        self._max_bytes = max_bytes
        self._lock = threading.Lock()
        self._pid = os.getpid()
        self._pools: dict[str, tuple[urllib3.HTTPConnectionPool, dict[str, str] | None]] = {}
        self._no_retries = urllib3.Retry(False)

    def send(self, method: str, url: str, headers: Mapping[str, str], body: bytes | None = None) -> Response:
        """Follows no redirect and judges no status. Header names are in lower case."""
        path_starts = url.find("/", 8)
        start, target = (url, "/") if path_starts < 0 else (url[:path_starts], url[path_starts:])
        if self._pid != os.getpid():
            # A forked process must not talk over its parent's sockets.
            self._pid, self._pools, self._lock = os.getpid(), {}, threading.Lock()
        pool, forwarding = self._pools.get(start) or self._open_pool(start)
        if forwarding is not None:
            target, headers = url, {**headers, **forwarding}
        try:
            answer = pool.urlopen(
                method,
                target,
                body,
                {**_USUAL_HEADERS, **headers},
                retries=self._no_retries,
                redirect=False,
                assert_same_host=False,
                preload_content=False,
            )
            content = self._read(answer, method, url)
        except (exceptions.HTTPError, OSError) as error:
            raise self._explain(error, method, url) from None
        except ValueError:
            # Its message would quote the header, which may be a credential.
            raise BadRecord(
                f"{method} {shown(url)} was not sent: a header holds a line break or a character "
                "outside Latin-1."
            ) from None
        return Response(answer.status, answer.headers, content, method, url, answer.reason or "")

    def close(self) -> None:
        with self._lock:
            pools, self._pools = self._pools, {}
        for pool, _ in pools.values():
            pool.close()

    def _read(self, answer: urllib3.BaseHTTPResponse, method: str, url: str) -> bytes:
        announced = answer.length_remaining
        if (
            announced is not None
            and announced <= self._max_bytes
            and "content-encoding" not in answer.headers
        ):
            return answer.read()
        pieces, size = [], 0
        if announced is None or announced <= self._max_bytes:
            while size <= self._max_bytes and (piece := answer.read(2**18)):
                pieces.append(piece)
                size += len(piece)
            if size <= self._max_bytes:
                return b"".join(pieces)
        answer.close()
        answer.release_conn()
        raise Rejected(
            f"The answer to {method} {shown(url)} is over the limit of {self._max_bytes:,} bytes. "
            "Ask for less, or raise max_response_bytes=."
        )

    def _open_pool(self, start: str) -> tuple[urllib3.HTTPConnectionPool, dict[str, str] | None]:
        with self._lock:
            if start not in self._pools:
                if len(self._pools) >= 32:
                    del self._pools[next(iter(self._pools))]
                self._pools[start] = self._new_pool(origin_of(start))
            return self._pools[start]

    def _new_pool(self, origin: str) -> tuple[urllib3.HTTPConnectionPool, dict[str, str] | None]:
        """The pool, and the headers for a proxy that is to be given whole URLs."""
        parts = urlsplit(origin)
        context = tls_context(*self._tls_files) if parts.scheme == "https" else None
        proxy = getproxies().get(parts.scheme)
        if not proxy or is_local(parts.hostname) or proxy_bypass(parts.netloc):
            manager = urllib3.PoolManager(maxsize=_POOL_SIZE, timeout=self._timeout, ssl_context=context)
            return manager.connection_from_url(origin), None
        via = urlsplit(proxy if "://" in proxy else f"http://{proxy}")
        register(unquote(via.password or ""))
        login = via.username and unquote(f"{via.username}:{via.password or ''}")
        headers = urllib3.make_headers(proxy_basic_auth=login or None)
        manager = urllib3.ProxyManager(
            origin_of(via.geturl()),
            proxy_headers=headers,
            maxsize=_POOL_SIZE,
            timeout=self._timeout,
            ssl_context=context,
        )
        return manager.connection_from_url(origin), None if context else {"host": parts.netloc}

    def _explain(self, error: Exception, method: str, url: str) -> Exception:
        call = f"{method} {shown(url)}"
        cause = next((each for each in (*error.args, error.__cause__) if isinstance(each, Exception)), error)
        if isinstance(cause, ssl.SSLCertVerificationError):
            return untrusted(origin_of(url), cause)
        if isinstance(cause, ssl.SSLError) and not isinstance(
            cause, ssl.SSLEOFError | ssl.SSLZeroReturnError
        ):
            reason = str(getattr(cause, "reason", None))
            if any(word in reason for word in ("VERSION", "CERTIFICATE", "HANDSHAKE", "UNKNOWN_CA")):
                return Misconfigured(f"{call}: TLS could not be agreed on ({reason}).")
        if re.search(r"Tunnel connection failed: (40[357]|451)", str(cause)):
            return Misconfigured(f"{call}: the proxy refused ({scrub(str(cause))}). Check HTTPS_PROXY.")
        if isinstance(error, exceptions.ConnectTimeoutError | exceptions.ProxyError):
            return Unavailable(f"{call}: could not connect ({scrub(str(cause))}).")
        is_late = isinstance(error, exceptions.ReadTimeoutError)
        what = f"no answer within {self._seconds:g} s" if is_late else f"the connection broke ({cause})"
        return NoAnswer(f"{call}: {scrub(what)}.", maybe_outage=True, maybe_sent=True)
