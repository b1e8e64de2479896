"""Streaming readers and writers of file formats, on binary streams."""

import dataclasses
import difflib
import importlib
from pathlib import PurePosixPath
from typing import Any, cast

from hinny.formats.reader import Reader
from hinny.formats.text import check_encoding
from hinny.formats.writer import Writer
from hinny.model.errors import UsageError

__all__ = ["Reader", "Writer", "format_of", "reader", "writer"]

# The module of each format, and the start of its classes' names.
_FORMATS = {"csv": "csv_{}.Csv", "tsv": "csv_{}.Tsv", "json": "json_{}.Json", "jsonl": "json_{}.JsonLines"}
_FORMATS |= {"xml": "xml_{}.Xml", "xlsx": "xlsx_{}.Xlsx"}
_FORMATS |= {"parquet": "parquet.Parquet", "fixed": "fixed.Fixed"}
_OTHER_NAMES = {"txt": "csv", "tab": "tsv", "ndjson": "jsonl", "xlsm": "xlsx"}


def format_of(name: str, format: str | None = None) -> str:
    """The format that is asked for, or else the one that the file's extension stands for."""
    suffix = PurePosixPath(name.lower().removesuffix(".gz").removesuffix(".zip")).suffix
    asked, choices = str(format or suffix).lower().lstrip("."), ", ".join(_FORMATS)
    if (found := _OTHER_NAMES.get(asked, asked)) in _FORMATS:
        return found
    if format:
        raise UsageError(f"format={format!r} is not one of: {choices}.")
    if asked in ("xls", "ods", "xlsb", "numbers"):
        raise UsageError(f"{name}: .{asked} workbooks are not supported. Save it as .xlsx or .csv.")
    raise UsageError(f"The name {name} does not tell its format. Pass format=, one of: {choices}.")


def reader(format: str, **options: Any) -> Reader:
    return cast(Reader, _make(format, "Reader", options))


def writer(format: str, **options: Any) -> Writer:
    return cast(Writer, _make(format, "Writer", options))


def _make(format: str, role: str, options: dict[str, Any]) -> object:
    module, prefix = _FORMATS[format_of("", format)].format(role.lower()).split(".")
    kind = getattr(importlib.import_module(f"hinny.formats.{module}"), prefix + role)
    known = sorted(field.name for field in dataclasses.fields(kind))
    for option in sorted(options.keys() - known):
        close = difflib.get_close_matches(option, known, 1)
        advice = f"Did you mean {close[0]}=?" if close else f"It has: {', '.join(known)}."
        raise UsageError(f"The {format} {role.lower()} has no option {option}=. {advice}")
    check_encoding(options.get("encoding"))
    return kind(**options)
