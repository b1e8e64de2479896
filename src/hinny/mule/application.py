"""A compiled application: what of it can run, and running it."""

from __future__ import annotations

import difflib
import weakref
from dataclasses import replace
from functools import partial
from hashlib import blake2b
from pathlib import Path

from hinny.connectors import files
from hinny.engine import Halted, Notes, Settings, signals
from hinny.front.reports import Reports
from hinny.model.errors import HinnyError, UsageError
from hinny.model.result import JobFailed, Result, Status
from hinny.model.step import Plan
from hinny.mule import reference
from hinny.mule.compiler.compiler import Compiler, Flow, unless_filtered, unsupported
from hinny.mule.elements import places
from hinny.mule.reading.problems import Problem
from hinny.mule.reading.sources import Sources
from hinny.mule.running.journal import Journal
from hinny.mule.running.starter import Launch, Starter
from hinny.mule.runtime.errors import FlowFailed
from hinny.mule.runtime.paths import PathMap
from hinny.mule.runtime.visit import Visit, log
from hinny.triggers import Trigger

_SETTINGS = ["hinny.sftp.knownHosts", "hinny.sftp.fingerprint", "hinny.salesforce.keyFile", "hinny.python"]
_SETTINGS += ["hinny.tls.caFile", "hinny.tls.certFile", "hinny.tls.keyFile", "hinny.file.lastLineBreak"]
#: By path and options. These still have their secrets, so a job is looked for among them first.
loaded: weakref.WeakValueDictionary[tuple[str, str], Application] = weakref.WeakValueDictionary()


def _refuse_unknown_settings(sources: Sources) -> None:
    """With a misspelt one, a run that was meant for a copy would reach the application's own database."""
    known = []
    for node in sources.elements:
        kind, name = node.namespace.replace("sfdc", "salesforce"), node.attributes.get("name")
        if name and kind in ("db", "salesforce", "jms"):
            known += [f"hinny.{kind}.{name}.{what}" for what in ["url"] + ["options"] * (kind == "db")]
    known += _SETTINGS
    for name in sources.properties.given:
        if name.startswith("hinny.") and name not in known:
            raise UsageError(f"-D {name} sets nothing in this application. It has: {', '.join(known)}.")


class Application:
    def __init__(self, sources: Sources, paths: PathMap, *, public: bool) -> None:
        _refuse_unknown_settings(sources)
        self._compiler = compiler = Compiler(sources, paths, public=public)
        layout = sources.layout
        self.name, self.path = layout.name, layout.path
        chosen = layout.label(layout.path) if layout.is_one_file and len(layout.files) > 1 else None
        offered = [node for node in sources.elements if chosen in (None, node.file)]
        problems = list(sources.problems)
        #: Those of the files from which nothing was read, and whose flows are therefore not known.
        self._unread = [each for each in problems if all(each.file != it.file for it in sources.elements)]
        self._flows: dict[str, list[Flow]] = {}
        for node in offered:
            if compiler.is_flow(node):
                flow = compiler.flow(node)
                self._flows.setdefault(flow.name, []).append(flow)
            elif "name" not in node.attributes and node.tag not in compiler.table.configs:
                problems += unsupported(node).problems
        for first, *others in self._flows.values():
            for other in others:
                repeated = other.node.problem(f"{other.name} is also the name of {first.node.place}.")
                first.source_problems.append(repeated)
        self._refuse_callers()
        for flow in compiler.flows.values():
            problems += [*flow.problems, *flow.source_problems]
        for node in compiler.replacements.functions.keys() - compiler.replacements.used:
            if chosen in (None, node.file):
                advice = "It is not run by itself, so replace the element around it."
                problems.append(node.problem(f"A function replaces <{node.tag}>. {advice}"))
        #: Python for `--python`, with a function to fill in for each element that cannot run.
        self.stubs = compiler.replacements.stubs(compiler.refused)
        #: For each database and SFTP configuration that a flow uses, what tries its login.
        self.probes = compiler.probes
        #: In the order of files and lines. A flow that none of them concerns can still run.
        self.problems: list[Problem] = sorted(set(problems))
        #: Whether each can run. A top-level job of Mule 3 counts as a flow.
        self.flows = {name: not self._why_not(name) for name in self._flows}
        self._options = reference.describe(sources.properties, paths)
        for name, (plan, flow) in compiler.jobs.items():
            where = reference.reference_to(self.path, name, self._options)
            compiler.jobs[name] = replace(plan, reference=where), flow
        loaded[str(self.path), self._options] = self

    def __repr__(self) -> str:
        return f"<Mule application {self.name}>"

    def _refuse_callers(self) -> None:
        while callers := [
            (flow, node.problem(f"The flow {called.name} cannot run, because of {called.problems[0]}"))
            for flow in self._compiler.flows.values()
            for node, called in [each for each in flow.calls if each[1].problems][:1]
            if not flow.problems
        ]:
            for flow, problem in callers:
                flow.problems.append(problem)

    def _why_not(self, name: str) -> list[Problem]:
        flow = self._flows[name][0]
        return sorted({*flow.source_problems, *flow.problems})

    def plans(self) -> list[Plan]:
        """Those of the jobs that can run."""
        return [plan for plan, flow in self._compiler.jobs.values() if not flow.problems]

    def plan(self, job: str) -> Plan:
        if found := next((plan for plan in self.plans() if plan.name == job), None):
            return found
        reasons = "".join(f"\n  {problem}" for problem in self.problems)
        raise UsageError(f"{self.path} has no job {job} that can run.{reasons}")

    def _launch(self, flow: Flow, settings: Settings) -> Launch:
        if settings.processes:
            reference.share_secrets(self._compiler.properties)
        plans, jobs = {plan.name: plan for plan in self.plans()}, flow.usage.jobs if flow.usage else []
        return Launch(
            f"{self.name}/{flow.name}", unless_filtered(flow.run), jobs, plans, self._compiler.keys, settings
        )

    def _choose(self, name: str | None) -> Flow:
        if name is None:
            flows = [each[0] for each in self._flows.values()]
            called = {called for flow in flows for _, called in flow.calls if called is not flow}
            with_jobs = [flow for flow in flows if flow.usage and flow.usage.jobs] or flows
            tops = [flow for flow in with_jobs if flow.starter or flow not in called] or with_jobs
            tops = [flow for flow in tops if self.flows[flow.name]] or tops
            if len(tops) != 1:
                names = ", ".join(flow.name for flow in tops) or "none"
                reasons = "".join(f"\n  {problem}" for problem in self.problems if not tops)
                raise UsageError(f"Choose a flow with --flow NAME. {self.name} has: {names}.{reasons}")
            name = tops[0].name
        if name not in self._flows:
            close = difflib.get_close_matches(name, self._flows, 1)
            advice = f"Did you mean {close[0]}?" if close else f"It has: {', '.join(self._flows) or 'none'}."
            raise UsageError(f"{self.name} has no flow {name}. {advice}")
        if problems := self._why_not(name):
            raise UsageError(f"The flow {name} cannot run:" + "".join(f"\n  {each}" for each in problems))
        return self._flows[name][0]

    def run_flow(
        self, name: str | None = None, *, payload: Path | None = None, settings: Settings | None = None
    ) -> list[Result]:
        """Runs a flow once, as its source would, and waits for the instances that it starts.

        If the same call was cut short, it finishes that instead. Raises `FlowFailed` if the flow fails.
        """
        flow = self._choose(name)
        launch, starter = self._launch(flow, settings or Settings()), flow.starter or Starter()
        command = repr((str(self.path), flow.name, self._options, payload and str(payload.resolve())))
        last_job = flow.usage.last_job if flow.usage else None
        journal = Journal(launch, blake2b(command.encode(), digest_size=8).hexdigest(), last_job)
        has_journal = payload is not None or not starter.keeps_track
        visit, failure = journal.visit, None
        with signals.handled(), visit.entered(), journal.held():
            if not (has_journal and journal.finish_earlier(partial(places.changed, self._compiler))):
                journal.begin()
                try:
                    given = places.read(files.Location(str(payload.resolve())))[0] if payload else None
                    journal.results += starter.once(launch, given)
                except (HinnyError, OSError, Halted) as error:
                    failure = error
                visit.wait_for_background()
                if not signals.received():
                    journal.end()
            results = list({each.instance_id: each for each in [*journal.results, *visit.wait()]}.values())
            journal.close(results)
            ending = signals.received()
        return _concluded(flow, results, failure or next(iter(visit.errors), None), ending and ending.reason)

    def services(self, settings: Settings) -> list[Trigger]:
        """The triggers of the flows that can run and are not stopped."""
        triggers, unserved = [], {self.name: self._unread} if self._unread else {}
        called = {called for flow in self._compiler.flows.values() for _, called in flow.calls}
        for name, (flow, *_) in self._flows.items():
            launch = self._launch(flow, settings)
            if not flow.is_started:
                log.info("The flow %s is not served, since its initialState is stopped.", name)
            elif problems := self._why_not(name):
                log.warning("The flow %s is not served. %s", name, problems[0])
                # A source that is not supported looks like any other element.
                may_have_source = flow.node.tag != "sub-flow" and flow not in called
                if flow.starter or flow.source_problems or may_have_source:
                    unserved |= dict.fromkeys(launch.shown_under, problems)
            elif flow.starter:
                with Visit(settings).entered():
                    if trigger := flow.starter.trigger(launch):
                        trigger.jobs = launch.shown_under
                        triggers.append(trigger)
        self._report(unserved, settings)
        return triggers

    def _report(self, unserved: dict[str, list[Problem]], settings: Settings) -> None:
        """By the names whose health shows it. Those of the last time are noted, since a flow may be gone."""
        notes, key = Notes(settings.home, self.name), f"unserved {self.path}"
        Reports(settings.home, [name for name in notes.get(key, ()) if name not in unserved]).clear(
            "definition"
        )
        notes.change({key: list(unserved) or None})
        for name, problems in unserved.items():
            error = UsageError(str(problems[0]))
            Reports(settings.home, [name]).note("definition", "A flow cannot be served.", error)


def _concluded(
    flow: Flow, results: list[Result], failure: BaseException | None, halted: str | None
) -> list[Result]:
    if isinstance(failure, Halted) and not any(each.status == Status.INTERRUPTED for each in results):
        ended = Result(job=flow.name, status=Status.INTERRUPTED, reason=halted)
        raise JobFailed(f"The flow {flow.name} was interrupted. {halted or ''}".strip(), ended)
    if isinstance(failure, UsageError | JobFailed):
        raise failure
    if failure and not isinstance(failure, Halted):
        kind = f" with {failure.type}" if hasattr(failure, "type") else ""
        raise FlowFailed(f"The flow {flow.name} failed{kind}. {failure}", results)
    return results
