"""Runs Mule 4 and Mule 3.8 batch applications unchanged.

application = load("orders", properties={"env": "prod"}, path_map={"C:/data": "/srv/data"})
application.flows       # whether each can run
application.problems    # why not, with file and line
application.run_flow("import-orders")
"""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from pathlib import Path

from hinny.mule import application, elements, mule3, reference  # noqa: F401  The two fill the table.
from hinny.mule.application import Application
from hinny.mule.compiler.replacements import PROPERTY, replaces
from hinny.mule.reading.layout import Layout
from hinny.mule.reading.problems import Problem
from hinny.mule.reading.properties import Properties
from hinny.mule.reading.sources import Sources
from hinny.mule.runtime.errors import FlowFailed
from hinny.mule.runtime.paths import PathMap

__all__ = ["Application", "FlowFailed", "Problem", "load", "replaces"]


def load(
    path: str | os.PathLike[str],
    *,
    properties: Mapping[str, str] | None = None,
    path_map: Mapping[str, str] | None = None,
    public: bool = False,
    python: str | os.PathLike[str] | None = None,
) -> Application:
    """Compiles a project's folder, one .xml file, or a .jar or .zip. It connects to nothing.

    `public` lets listeners bind the address that they name, and not only loopback. `python` is a file whose
    functions, marked with `replaces`, stand in for flows and elements.
    """
    layout, given = Layout(Path(path)), dict(properties or {})
    if python := python or given.get(PROPERTY):
        given[PROPERTY] = os.path.abspath(python)
    sources = Sources(layout, Properties(layout, given))
    return Application(sources, PathMap(path_map or {}, os.getcwd(), layout.deployed), public=public)


def load_job(path: str, job: str, options: str) -> reference.FoundJob:
    """The loader that an instance's reference names."""
    if (found := application.loaded.get((path, options))) is None:
        layout, given = Layout(Path(path)), json.loads(options)
        sources = Sources(layout, Properties(layout, given["properties"], tuple(given["withheld"])))
        found = Application(
            sources, PathMap(given["path_map"], given["folder"], layout.deployed), public=False
        )
    return reference.FoundJob(found.plan(job))
