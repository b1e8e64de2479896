"""The console's addresses. Each page has a twin under /api that answers with the same data as JSON."""

from __future__ import annotations

import json
import re
import tempfile
from collections.abc import Awaitable, Callable, Iterator
from contextlib import ExitStack
from itertools import islice
from typing import Any

from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import FormData
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response, StreamingResponse
from starlette.routing import Route

from hinny.console import acting, rendering, searching, views
from hinny.console.probes import OUT_OF_REACH, Probes
from hinny.console.site import Site
from hinny.console.views import InstanceView
from hinny.model.errors import HinnyError, UsageError
from hinny.model.result import RECORD_STATUSES
from hinny.operations import Home, Instance, dismissing, export, health, instances, launches, records
from hinny.operations.instances import NotFound
from hinny.operations.kinds import with_present_examples

MOST_UPLOADED = 512 * 2**20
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
    def __init__(self, home: Home, site: Site, probes: Probes) -> None:
        self._home, self._link, self._probes = home, site.link, probes

    def application(self) -> Starlette:
        rendering.prepare()
        pages = {"/": self.overview, "/api/jobs": self.overview}
        pages["/instances/{number}/failures.{format}"] = self.download
        forms: dict[str, Callable[..., Response]] = {}
        for prefix in ("", "/api"):
            pages |= {
                f"{prefix}/instances": self.history,
                f"{prefix}/instances/{{number}}": self.instance,
                f"{prefix}/instances/{{number}}/records": self.records,
                f"{prefix}/instances/{{number}}/records/{{record}}": self.record,
            }
            forms |= {
                f"{prefix}/dismiss": self.dismiss,
                f"{prefix}/instances/{{number}}/{{action}}": self.act,
                f"{prefix}/instances/{{number}}/records/{{record}}/retry": self.act,
            }
        routes = [
            *self._probes.routes(),
            *(Route(path, self._on_a_thread(page)) for path, page in pages.items()),
            *(Route(path, self._on_a_thread(form), methods=["POST"]) for path, form in forms.items()),
        ]
        return Starlette(
            routes=routes, exception_handlers=dict.fromkeys((HinnyError, HTTPException), self.problem)
        )

    def _on_a_thread(self, answer: Callable[..., Response]) -> Callable[[Request], Awaitable[Response]]:
        async def endpoint(request: Request) -> Response:
            if not await self._probes.reach_home():
                raise HTTPException(503, OUT_OF_REACH.rstrip("."))
            if request.method != "POST":
                return await run_in_threadpool(answer, request)
            if int(request.headers.get("content-length", 0)) > MOST_UPLOADED:
                limit = f"{MOST_UPLOADED // 2**20} MB"
                raise HTTPException(
                    413, f"A file may have {limit}. Give a larger one to `hinny retry --with`"
                )
            async with request.form(max_files=1, max_fields=20_000, max_part_size=2**24) as form:
                return await run_in_threadpool(answer, request, form)

        return endpoint

    def _redirect(self, request: Request, path: str) -> Response:
        """A script that gave the token in the address needs it in the next one too."""
        return RedirectResponse(self._link(path, token=request.query_params.get("token")), 303)

    def _answer(
        self, request: Request, as_data: Callable[[], Any], template: str, code: int = 200, **values: Any
    ) -> Response:
        if _is_api(request):
            return _json(as_data(), code)
        return HTMLResponse(rendering.render(template, link=self._link, **values), code)

    def _instance(self, request: Request) -> Instance:
        number = _whole_number(request.path_params["number"], "An instance's number")
        if not (instance := self._home.numbered(number)):
            raise NotFound("There is no such instance.")
        return instance

    def _view(self, request: Request) -> InstanceView:
        return InstanceView(instances.checked(self._home, self._instance(request)))

    def _view_with_launches(self, request: Request) -> tuple[InstanceView, list[launches.Launch]]:
        """The launches first: if the last has ended, what is read after it is final."""
        started = launches.of_instance(self._home, self._instance(request))
        return self._view(request), started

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
            return self._redirect(
                request, f"{request.scope['path']}/{instances.find(self._home, name).number}"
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
            health=health.of_job(self._home, job) if job and not _is_api(request) else None,
            listed=listed,
            older=older,
        )

    def instance(self, request: Request) -> Response:
        view, started = self._view_with_launches(request)
        view, instance = InstanceView(with_present_examples(self._home, view.now)), view.now.instance
        asked = instance.request if view.now.result.status.is_live else None
        problems = [] if view.now.result.status.is_live else health.of_job(self._home, instance.job).problems
        needs_attention = any(each.instance == instance.id for each in problems)
        facts: dict[str, Any] = {"asked": asked, "needs_attention": needs_attention}
        actions = [vars(each) for each in started]
        return self._answer(
            request,
            lambda: {**view.as_dict(), **facts, "action": next(iter(actions), None), "actions": actions},
            "instance.html",
            view=view,
            launches=started,
            **facts,
        )

    def records(self, request: Request) -> Response:
        view, given = self._view(request), request.query_params
        if number := given.get("number"):
            record = _whole_number(number, "A record's number")
            return self._redirect(request, f"{request.scope['path']}/{record}")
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
        view, started = self._view_with_launches(request)
        number = _whole_number(request.path_params["record"], "A record's number")
        with self._home.open_log(view.now.instance) as file:
            story = records.story(file, number)
            can_mend = story.status == "failed" and view.now.can_retry and not _is_api(request)
            cells = acting.cells_of(file, number) if can_mend else None
        return self._answer(
            request,
            lambda: records.as_dict(story),
            "record.html",
            view=view,
            record=story,
            unparsed=records.was_unparsed(story),
            cells=cells,
            launch=next(iter(started), None),
        )

    # Actions

    def act(self, request: Request, form: FormData) -> Response:
        view, action = self._view(request), request.path_params.get("action", "retry")
        record = request.path_params.get("record")
        number = None if record is None else _whole_number(record, "A record's number")
        if number == 0:
            raise NotFound("There is no record 0.")
        try:
            acting.act(self._home, view.now, action, request.query_params, form, number)
        except launches.Repeated:
            if _is_api(request):
                raise
        if _is_api(request):
            return _json({"action": action}, 202)
        return self._redirect(request, f"{view.path}/records/{number}" if number else view.path)

    def dismiss(self, request: Request, form: FormData) -> Response:
        try:
            job, _ = dismissing.dismiss(self._home, str(form.get("id") or request.query_params.get("id", "")))
        except NotFound:
            # On a page, the second click of a double click finds it gone.
            if _is_api(request):
                raise
        else:
            acting.send_notices(self._home, job)
        if _is_api(request):
            return _json({"action": "dismiss"}, 202)
        job = str(form.get("job", ""))
        return RedirectResponse(self._link("/instances" if job else "/", job=job), 303)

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
