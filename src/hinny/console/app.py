"""The console's addresses. Each page has a twin under /api that answers with the same data as JSON."""

from __future__ import annotations

import json
import re
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from itertools import islice
from typing import Any
from urllib.parse import urlencode

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, PlainTextResponse, RedirectResponse, Response, StreamingResponse
from starlette.routing import Route

from hinny.console import rendering, searching, views
from hinny.console.launching import Launcher
from hinny.console.metrics import HomeMetrics
from hinny.console.views import InstanceView
from hinny.model.errors import HinnyError, StoreError, UsageError
from hinny.model.result import RECORD_STATUSES
from hinny.operations import (
    Home,
    actions,
    export,
    instances,
    records,
)
from hinny.operations.instances import NotFound
from hinny.operations.kinds import with_present_examples

_MEDIA_TYPES = {
    "csv": "text/csv",
    "jsonl": "application/x-ndjson",
    "xlsx": "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet",
}


def _is_api(request: Request) -> bool:
    return bool(request.scope["path"].startswith("/api/"))


def _json(data: Any, status: int = 200) -> Response:
    return Response(json.dumps(data, default=str), status, media_type="application/json")


def _whole_number(text: str, what: str) -> int:
    digits = re.sub(r"(?<=\d)[, ](?=\d{3}\b)", "", text.strip())
    if not re.fullmatch(r"[0-9]{1,18}", digits):
        raise UsageError(f"{what} is a whole number, not {text[:50]!r}.")
    return int(digits)


class Console:
    def __init__(self, home: Home, token: str) -> None:
        self._home, self._token = home, token
        self._launcher = Launcher(home)

    def application(self) -> Starlette:
        rendering.prepare()
        twins = {
            "/instances": self.history,
            "/instances/{number}": self.instance,
            "/instances/{number}/records": self.records,
            "/instances/{number}/records/{record}": self.record,
        }
        routes = [
            Route("/", self.overview),
            Route("/api/jobs", self.overview),
            Route("/healthz", self.health),
            Route("/metrics", self.metrics),
            Route("/instances/{number}/failures.{format}", self.download),
        ]
        for prefix in ("", "/api"):
            routes += [Route(prefix + path, page) for path, page in twins.items()]
            routes.append(Route(prefix + "/instances/{number}/{action}", self.act, methods=["POST"]))
        return Starlette(
            routes=routes, exception_handlers=dict.fromkeys((HinnyError, HTTPException), self.problem)
        )

    def _link(self, path: str, **query: object) -> str:
        given = {name: value for name, value in query.items() if value not in (None, "")}
        return f"{path}?{urlencode({**given, 'token': self._token})}"

    def _answer(
        self, request: Request, as_data: Callable[[], Any], template: str, code: int = 200, **values: Any
    ) -> Response:
        if _is_api(request):
            return _json(as_data(), code)
        return HTMLResponse(rendering.render(template, link=self._link, token=self._token, **values), code)

    def _view(self, request: Request) -> InstanceView:
        number = _whole_number(request.path_params["number"], "An instance's number")
        if not (instance := self._home.numbered(number)):
            raise NotFound("There is no such instance.")
        return InstanceView(instances.checked(self._home, instance))

    def problem(self, request: Request, error: Exception) -> Response:
        if isinstance(error, HTTPException):
            code, message = error.status_code, f"{error.detail}."
        else:
            code = 404 if isinstance(error, NotFound) else 400 if isinstance(error, UsageError) else 500
            code, message = 409 if code == 400 and request.method == "POST" else code, str(error)
        number = request.path_params.get("number", "")
        back = (
            f"/instances/{number}"
            if number.isdecimal() and not request.scope["path"].endswith(f"/instances/{number}")
            else None
        )
        return self._answer(
            request, lambda: {"error": message}, "problem.html", code, message=message, back=back
        )

    # Pages

    def overview(self, request: Request) -> Response:
        jobs = views.overview(self._home)
        return self._answer(
            request, lambda: [job.as_dict() for job in jobs], "overview.html", jobs=jobs, home=str(self._home)
        )

    def history(self, request: Request) -> Response:
        query = request.query_params
        if name := query.get("id", "").strip():
            return RedirectResponse(
                self._link(f"{request.scope['path']}/{instances.find(self._home, name).number}"), 303
            )
        job, before = query.get("job") or None, _whole_number(query.get("before", "0"), "before")
        found = list(islice(self._home.instances(job, before=before), searching.PAGE + 1))
        listed = [InstanceView(instances.standing(self._home, each)) for each in found[: searching.PAGE]]
        older = found[-2].number if len(found) > len(listed) else None
        return self._answer(
            request,
            lambda: {"instances": [each.brief() for each in listed], "before": older},
            "history.html",
            job=job,
            listed=listed,
            older=older,
        )

    def instance(self, request: Request) -> Response:
        # The launch first: if it has ended, what is read after it is final.
        launch = self._launcher.latest(_whole_number(request.path_params["number"], "An instance's number"))
        view = InstanceView(with_present_examples(self._home, self._view(request).now))
        asked = view.now.instance.request if view.now.result.status.is_live else None
        return self._answer(
            request,
            lambda: {**view.as_dict(), "asked": asked, "action": launch and launch._asdict()},
            "instance.html",
            view=view,
            launch=launch,
            asked=asked,
        )

    def records(self, request: Request) -> Response:
        view, given = self._view(request), request.query_params
        if number := given.get("number"):
            record = _whole_number(number, "A record's number")
            return RedirectResponse(self._link(f"{request.scope['path']}/{record}"), 303)
        asked = {name: given.get(name, "").strip() for name in ("status", "field", "value", "kind")}
        if asked["status"] not in ("", *RECORD_STATUSES):
            raise UsageError(f"A record's status is one of {', '.join(RECORD_STATUSES)}.")
        kinds = {views.kind_id(key): key for key in view.now.summary.kinds}
        query = records.Query(
            status=asked["status"] or None,
            where=[(asked["field"], asked["value"])] if asked["field"] or asked["value"] else [],
            kind=kinds.get(asked["kind"], asked["kind"]) or None,
            start=_whole_number(given.get("start", "1"), "start"),
        )
        most = min(max(1, _whole_number(given.get("limit", str(searching.PAGE)), "limit")), 1000)
        with self._home.open_log(view.now.instance) as file:
            part = searching.search_a_while(file, query, most, visits=_is_api(request))
            nothing = "" if part.found or part.next else records.why_none(file, query)
        return self._answer(
            request,
            lambda: {"records": list(map(records.as_dict, part.found)), "start": part.next},
            "records.html",
            view=view,
            asked=asked,
            part=part,
            wanted=most - len(part.found),
            nothing=nothing,
        )

    def record(self, request: Request) -> Response:
        view = self._view(request)
        with self._home.open_log(view.now.instance) as file:
            story = records.story(file, _whole_number(request.path_params["record"], "A record's number"))
        return self._answer(
            request,
            lambda: records.as_dict(story),
            "record.html",
            view=view,
            record=story,
            unparsed=records.was_unparsed(story),
        )

    # Actions

    def act(self, request: Request) -> Response:
        view, action = self._view(request), request.path_params["action"]
        now = view.now
        if action in ("stop", "cancel"):
            getattr(actions, action)(self._home, now.instance)
        elif action not in ("retry", "resume"):
            raise HTTPException(404)
        elif now.can_retry if action == "retry" else now.can_resume:
            self._launcher.start(action, now.instance)
        else:
            status = now.status.replace("_", " ")
            raise UsageError(
                f"There is nothing to {action} now: the status of {now.instance.id} is {status}."
            )
        return (
            _json({"action": action}, 202)
            if _is_api(request)
            else RedirectResponse(self._link(view.path), 303)
        )

    def download(self, request: Request) -> Response:
        instance, format = self._view(request).now.instance, request.path_params["format"]
        if format not in _MEDIA_TYPES:
            raise HTTPException(404)
        # Whole before any of it is sent, so that an error cannot leave a file that looks complete.
        with ExitStack() as undo, self._home.open_log(instance) as file:
            stream = undo.enter_context(tempfile.TemporaryFile(dir=self._home.scratch))
            export.write(file, records.Query(status="failed"), stream, format)
            undo.pop_all()

        def pieces() -> Iterator[bytes]:
            with stream:
                stream.seek(0)
                yield from iter(lambda: stream.read(2**18), b"")

        name = re.sub(r"[^A-Za-z0-9_.-]+", "_", instance.id)
        headers = {
            "Content-Disposition": f'attachment; filename="{name}-failures.{format}"',
            "Content-Length": str(stream.seek(0, 2)),
        }
        return StreamingResponse(pieces(), headers=headers, media_type=_MEDIA_TYPES[format])

    # For machines

    def health(self, _request: Request) -> Response:
        """Needs no token, and so tells nothing else."""
        try:
            self._home.numbered(0)
        except StoreError:
            return PlainTextResponse("The home cannot be read.\n", 503)
        return PlainTextResponse("ok\n")

    def metrics(self, _request: Request) -> Response:
        return PlainTextResponse(HomeMetrics(self._home).text(), media_type="text/plain; version=0.0.4")
