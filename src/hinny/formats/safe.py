"""Keeps a spreadsheet from taking text in a CSV file for a formula."""

import re

# Apostrophes are part of the pattern so that text which already starts with one comes back as it was.
_FORMULA = re.compile(r"'*(?:[\t\r]|\s*[=+\-@＝＋－＠])")
_HARMLESS = re.compile(r" *[+-](?:[.,]?\d[\d.,]*(?:[eE][+-]?\d+)?%?)? *")
#: Without one of these at its start, a text needs no escaping.
SUSPECT = r"['\s=+\-@＝＋－＠]"


def escape(text: str) -> str:
    return "'" + text if _FORMULA.match(text) and not _HARMLESS.fullmatch(text) else text


def unescape(text: str) -> str:
    return text[1:] if text.startswith("'") and escape(text[1:]) == text else text
