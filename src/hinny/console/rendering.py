"""Fills the templates. Style and script are part of each page, which loads nothing else."""

from __future__ import annotations

import base64
import hashlib
import json
import re
import time
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup, escape

from hinny.masking.secrets import hide
from hinny.operations import health, wording

_FOLDER = Path(__file__).parent / "templates"
_STYLE, _SCRIPT = ((_FOLDER / name).read_text("utf-8") for name in ("console.css", "console.js"))


def _hash(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"


CONTENT_POLICY = (
    f"default-src 'none'; style-src {_hash(_STYLE)}; script-src {_hash(_SCRIPT)}; img-src data:; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'"
)


def _relative(at: float) -> str:
    ago = time.time() - at
    for length, unit in ((86400, "day"), (3600, "hour"), (60, "minute")):
        if abs(ago) >= (length if unit == "minute" else 2 * length):
            span = wording.counted(round(abs(ago) / length), unit)
            return f"{span} ago" if ago > 0 else f"in {span}"
    return "just now" if ago > 0 else "within a minute"


def _text(value: Any, longest: int = 20_000, indent: int | None = None) -> str:
    text = hide(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, indent=indent))
    return text if len(text) <= longest else f"{text[:longest]}…"


def _exactly(value: Any, longest: int = 20_000, indent: int | None = None) -> Markup:
    """Text is in quotes, so that "1" is not 1 and a space at its end shows. So does what cannot be seen."""
    text = _text(value, longest, indent)
    shown = Markup().join(
        it if it.isprintable() or it == "\n" else Markup("<mark>{}</mark>").format(ascii(it)[1:-1])
        for it in (text if not text.isprintable() else [text])
    )
    return Markup('"{}"').format(shown) if isinstance(value, str) else shown


def _with_commands(text: str) -> Markup:
    return Markup(re.sub(r"`([^`]+)`", r"<code>\1</code>", escape(text)))


_templates = jinja2.Environment(
    loader=jinja2.FileSystemLoader(_FOLDER),
    autoescape=True,
    auto_reload=False,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.globals.update(
    style=Markup(_STYLE),
    script=Markup(_SCRIPT),
    policy=CONTENT_POLICY,
    clock=time.time,
    name_of=health.name_of,
)
_templates.filters.update(
    number="{:,}".format,
    counted=wording.counted,
    duration=wording.duration,
    moment=wording.moment,
    rate=wording.rate,
    relative=_relative,
    text=_text,
    exactly=_exactly,
    with_commands=_with_commands,
    words=lambda name: str(name).replace("_", " "),
)


def prepare() -> None:
    """Compiles the templates, so that no first visitor waits for that."""
    for name in _templates.list_templates(extensions=["html"]):
        _templates.get_template(name)


def render(template: str, **values: Any) -> bytes:
    """`link(path, **query)` makes the page's addresses; it is None for a page that stands alone."""
    return _templates.get_template(template).render(values).encode(errors="backslashreplace")
