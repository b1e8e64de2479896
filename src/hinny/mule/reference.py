"""How another process finds a job of an application again, although no secret is stored."""

from __future__ import annotations

import json
import os
from dataclasses import dataclass

from hinny.model.step import JobReference, Plan
from hinny.mule.reading.properties import Properties, variable_for
from hinny.mule.runtime.paths import PathMap


def describe(properties: Properties, paths: PathMap) -> str:
    """The options of the command, with only the names of those that hold secrets."""
    withheld = sorted({*filter(properties.holds_secret, properties.given), *properties.withheld})
    kept = {name: value for name, value in properties.given.items() if name not in withheld}
    options = {"properties": kept, "withheld": withheld, "path_map": paths.pairs, "folder": paths.folder}
    return json.dumps(options, sort_keys=True)


def share_secrets(properties: Properties) -> None:
    """Worker processes inherit the environment."""
    for name in filter(properties.holds_secret, properties.given):
        os.environ[variable_for(name)] = properties.given[name]


def reference_to(path: os.PathLike[str], job: str, options: str) -> JobReference:
    return JobReference("hinny.mule:load_job", (os.fspath(path), job, options))


@dataclass(frozen=True)
class FoundJob:
    found: Plan

    def plan(self) -> Plan:
        return self.found
