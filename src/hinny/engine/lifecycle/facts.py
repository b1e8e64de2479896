"""Gathers the facts from which `admission.decide` decides."""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from math import inf
from typing import Any

from hinny.engine.lifecycle import closing, comparing, ordering, params, targets
from hinny.engine.lifecycle.admission import Mode, Other
from hinny.engine.lifecycle.owning import defaults_for
from hinny.engine.lifecycle.request import Request
from hinny.engine.lifecycle.run import Run
from hinny.engine.lifecycle.state import JobState
from hinny.engine.lifecycle.statuses import STOPPED_BY_OPERATOR
from hinny.model.errors import HinnyError, StoreError
from hinny.model.result import StartedBy, Status
from hinny.model.step import Plan
from hinny.store.home import Home, Instance
from hinny.store.summary import Summary

#: A new file is compared, row by row, with those of so many instances.
_RECENT = 10
#: An input with a smaller share of an instance's samples is not compared with it.
_FEW = 0.25


class Survey:
    """What one start has found out about the job's other instances. It belongs to that start's thread."""

    def __init__(self, home: Home, plan: Plan, request: Request, mode: Mode) -> None:
        self._home, self._plan, self._request, self._mode = home, plan, request, mode
        self.defaults = defaults_for(plan, request)
        self.params = {**request.params, **self.defaults}
        self._above = ordering.ancestors(home, ordering.parent(home))
        #: The new instance, once it is loaded.
        self.run: Run | None = None
        #: The instances that this start has had go on, by number.
        self.tried: set[int] = set()
        self.samples = comparing.Samples()
        self._compared: dict[int, dict[str, Any]] = {}
        #: Those that may have written the same file, once the targets have been asked.
        self.earlier: list[Other] = []

    def others(self) -> list[Other]:
        home, request, job = self._home, self._request, self._plan.name
        named = self._named()
        instances = [named, *map(home.numbered, {*self.tried, *self._compared})]
        if request.fresh or self._mode in (Mode.RUN, Mode.FINISH):
            instances += home.open_instances(job)
        if request.is_repeatable and request.labels and self.run:
            instances += self._of_this_flow()
        found = {each.number: each for each in instances if each and not self._is_own(each)}
        described = (
            self._describe(found[number], is_named=found[number] == named) for number in sorted(found)
        )
        return [*filter(None, described), *self.earlier]

    def _is_own(self, instance: Instance) -> bool:
        return self.run is not None and instance.number == self.run.instance.number

    def _named(self) -> Instance | None:
        wanted, keys = self._request.instance_id, self._request.keys
        if keys and all(keys) and not self.run:
            with JobState(self._home.location, self._plan.name) as state:
                taken = state.taken_by(keys)
            wanted = taken[0] if all(taken) else wanted
        return self._home.find(self._plan.name, wanted) if wanted and self._mode is not Mode.RESUME else None

    def _of_this_flow(self) -> Iterator[Instance]:
        for instance in self._home.instances(self._plan.name):
            if instance.created_at < self._request.since - 60:
                return
            yield instance

    def _describe(self, instance: Instance, **more: Any) -> Other | None:
        home, request = self._home, self._request
        if instance.request:
            closing.obey(home, instance)
        more |= {"id": instance.id, "number": instance.number, "is_ancestor": instance.number in self._above}
        more |= {"was_tried": instance.number in self.tried}
        try:
            instance, summary = home.standing(instance)
        except HinnyError as error:
            summary = Summary(job=instance.job, id=instance.id, params=json.loads(instance.params))
            return Other(damage=str(error), other_param=self._other_param(summary), **more)
        if instance.purged and home.numbered(instance.number) is None:
            return None
        has_labels = all(summary.labels.get(name) == value for name, value in request.labels.items())
        other = Other(
            status=summary.status,
            started_by=summary.started_by,
            is_open=instance.is_open,
            is_loaded=summary.is_loaded,
            is_later=self.run is not None and instance.number > self.run.instance.number,
            has_labels=has_labels,
            has_begun=summary.has_begun,
            trial=summary.trial,
            polls=summary.polls,
            set_aside=summary.set_aside,
            from_input=summary.from_input,
            stopped_by_operator=summary.reason == STOPPED_BY_OPERATOR,
            over_the_limit=summary.limit_exceeded,
            reason=summary.reason or "",
            loaded=summary.loaded,
            failed=summary.failed,
            pending=summary.pending,
            added=self._added(instance, summary),
            other_target=self.other_target(summary),
            other_param=self._other_param(summary),
            **more,
        )
        compares = (other.is_at_rest and self._mode is Mode.RUN and request.started_by is StartedBy.CALL) or (
            request.is_repeatable and bool(request.labels) and has_labels
        )
        can_compare = compares and summary.is_loaded and not instance.purged
        if can_compare and instance.number not in self._compared and self.run and self.run.summary.is_loaded:
            self._compared[instance.number] = self._compare(self.run, instance, summary, other)
        return replace(other, **self._compared.get(instance.number, {}))

    def _compare(self, run: Run, instance: Instance, summary: Summary, other: Other) -> dict[str, Any]:
        with self._home.open_log(instance) as log:
            # `on_start` has yet to read the lines around the records, such as a control total.
            is_checked = self._plan.on_start[summary.starts_done :] and not summary.has_begun
            texts = [[line[-1] for line in each.passed_over] for each in (summary, run.summary)]
            if comparing.same_records(run.log, log) and not (is_checked and texts[0] != texts[1]):
                return {"same_records": True}
            # Once it is finished, nothing would tell any more that this file is its own, mended.
            is_next = other.status == Status.INTERRUPTED and not (other.other_target or other.other_param)
            adds = any(step.adds for step in self._plan.steps)
            if is_next and adds and run.summary.files and self.samples.share(instance.number) >= _FEW:
                return {"shared": comparing.shared(log, run.log)}
        return {}

    def _added(self, instance: Instance, summary: Summary) -> int:
        """Format 1 did not note which steps add, so the job's present ones tell."""
        names = {step.name for step in self._plan.steps if step.adds and summary.targets_unknown}
        adding = {
            n: it.successful for n, it in enumerate(summary.steps) if n and (it.adds or it.name in names)
        }
        if adding and summary.groups and summary.pending and not instance.purged:
            # A group that was open when its run ended may have been written.
            with suppress(StoreError), self._home.open_log(instance) as log:
                for group in (each for each in log.open_groups() if each.step in adding):
                    adding[group.step] += sum(records.bit_count() for _, records in group.members)
        return max(adding.values(), default=0)

    def other_target(self, summary: Summary) -> str:
        return targets.difference(summary, self._plan, by_folder=not self._home.is_shared)

    def _other_param(self, summary: Summary, ignoring: list[str] | None = None) -> str:
        return params.difference(summary, self.params, self.defaults, ignoring or ())

    # Files that were written before

    def _recent(self) -> Iterator[tuple[Instance, Summary]]:
        """Those that added the rows of a file, or may yet, and still have their records."""
        for instance in islice(
            (it for it in self._home.instances(self._plan.name) if not self._is_own(it)), _RECENT
        ):
            with suppress(StoreError):
                summary = self._home.summary(instance)
                has_files = summary.files or summary.files_unknown
                may_add = self._added(instance, summary) or (
                    instance.is_open and summary.loaded and self._mode is Mode.RESUME
                )
                if has_files and may_add and not (instance.purged or summary.trial):
                    yield instance, summary

    def take_samples(self) -> None:
        """Before the input is read."""
        request = self._request
        if self._plan.same_input == "refuse" and not (
            request.fresh or request.is_trial or request.started_by is StartedBy.FLOW
        ):
            for instance, _ in self._recent():
                with suppress(HinnyError), self._home.open_log(instance) as log:
                    self.samples.add(instance.number, log)

    def ask_targets(self, run: Run) -> targets.FileClaims:
        own, self.earlier = run.summary, []
        claims = targets.FileClaims(run)
        if not own.files or self._plan.same_input != "refuse" or own.started_by is StartedBy.FLOW:
            return claims
        self._home.note_files(run.instance, own.files)
        same = {
            each.number: each for each in self._home.with_files(own.job, own.files) if not self._is_own(each)
        }
        recent = {
            each.number: each
            for each, _ in self._recent()
            if each.number > run.instance.number or not (own.has_begun or own.fresh)
        }
        known = set()
        for number, instance in sorted((dict(islice(same.items(), _RECENT)) | recent).items()):
            with suppress(StoreError):
                summary = self._home.summary(instance)
                known.add(summary.uid)
                # A crash may have come between noting a mended file and storing its records.
                has_it = number in same and (
                    instance.purged or not own.files.keys().isdisjoint(summary.files)
                )
                if other := self._describe(instance, same_file=has_it):
                    self.earlier.append(self._with_overlap(run, instance, summary, other))
        for claim in claims.of_others:
            if claim.holder not in known:
                self.earlier.append(
                    Other(
                        id=claim.instance_id,
                        number=0,
                        status=Status.COMPLETED,
                        is_open=False,
                        is_later=own.has_begun,
                        added=own.loaded,
                    )
                )
        return claims

    def _with_overlap(self, run: Run, instance: Instance, summary: Summary, other: Other) -> Other:
        found: dict[str, Any] = {
            "other_param_but_path": self._other_param(
                summary, [*summary.path_params, *run.summary.path_params]
            )
        }
        if (other.added or other.is_unfinished) and not (other.other_target or found["other_param_but_path"]):
            share = self.samples.share(instance.number)
            if not other.same_file:
                with suppress(HinnyError), self._home.open_log(instance) as log:
                    is_done = not (other.failed or other.pending)
                    is_done_since = is_done and (summary.ended_at or inf) > run.summary.started_at
                    if self._mode is Mode.RESUME and (other.is_later or is_done_since):
                        found["wrote_ours"] = comparing.has_written_the_rest(log, run.log)
                    is_near = share == 1 or (share >= _FEW and (other.failed or other.pending))
                    if is_near and not (run.summary.has_begun or run.summary.fresh):
                        found["shared"] = comparing.shared(log, run.log)
            if other.same_file or found.get("shared") or found.get("wrote_ours"):
                found["rows_remain"] = summary.targets_unknown or targets.rows_remain(run, summary)
        # It is described for its files alone, so the rules for open instances pass it over.
        return replace(other, **found, is_open=False, was_tried=False, same_records=False)
