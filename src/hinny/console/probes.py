"""What a supervisor, a load balancer and Prometheus ask. They get an answer also when the home gives none."""

from __future__ import annotations

import asyncio
from typing import Protocol

from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route

from hinny.console.metrics import HomeMetrics
from hinny.model.errors import StoreError
from hinny.operations import Home

#: These need no token, and so tell nothing else.
PROBES = ("/livez", "/readyz", "/healthz")
OUT_OF_REACH = "The home cannot be read."
#: Seconds.
_PATIENCE = 3.0


class Served(Protocol):
    @property
    def is_alive(self) -> bool: ...
    @property
    def is_ready(self) -> bool: ...


class Probes:
    """It belongs to the web server's loop. `served` stands for the triggers, if this process has any."""

    def __init__(self, home: Home, served: Served | None) -> None:
        self._home, self._served = home, served
        self._look: asyncio.Future[bool] | None = None

    def routes(self) -> list[Route]:
        answers = (self.liveness, self.readiness, self.health, self.metrics)
        return [Route(path, answer) for path, answer in zip((*PROBES, "/metrics"), answers, strict=True)]

    def _read(self) -> bool:
        try:
            self._home.numbered(0)
        except StoreError:
            return False
        return True

    async def reach_home(self) -> bool:
        """A read may wait minutes for the home, so one is made at a time, and is not waited for."""
        if self._look is None or self._look.done():
            self._look = asyncio.get_running_loop().run_in_executor(None, self._read)
        done, _ = await asyncio.wait([self._look], timeout=_PATIENCE)
        return any(each.result() for each in done)

    async def liveness(self, _request: Request) -> Response:
        """It does not ask the home, which a restart would not bring back."""
        return _answer(None if self._served is None or self._served.is_alive else "A trigger has died.")

    async def readiness(self, request: Request) -> Response:
        if self._served and not self._served.is_ready:
            return _answer("It is starting or stopping.")
        return await self.health(request)

    async def health(self, _request: Request) -> Response:
        return _answer(None if await self.reach_home() else OUT_OF_REACH)

    async def metrics(self, _request: Request) -> Response:
        metrics = HomeMetrics(self._home if await self.reach_home() else None)
        return PlainTextResponse(
            await run_in_threadpool(metrics.text), media_type="text/plain; version=0.0.4"
        )


def _answer(problem: str | None) -> Response:
    return PlainTextResponse(f"{problem or 'ok'}\n", 503 if problem else 200)
