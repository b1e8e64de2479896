"""Model-written expressions with the answers of MuleSoft's runtime 2.12.2.

Each file of answered/ has a line for each case: the script, and its output or null where the runtime raises.
A line that is an object sets the payload of the cases below it.
"""

import json
from decimal import Decimal
from functools import cache
from pathlib import Path
from typing import NamedTuple
from xml.etree.ElementTree import canonicalize

from hinny import dataweave

FOLDER = Path(__file__).parent / "answered"


class Case(NamedTuple):
    topic: str
    script: str
    expected: str | None
    given: dict | None

    def payload(self):
        return self.given and dataweave.read(self.given["text"], self.given["mime"])


@cache
def cases():
    found = []
    for file in sorted(FOLDER.glob("*.jsonl")):
        given = None
        for line in map(json.loads, file.read_text("utf-8").split("\n")[:-1]):
            if isinstance(line, dict):
                given = line
            else:
                found.append(Case(file.stem, *line, given))
    return found


def meaning(text, mime):
    """The output without its layout."""
    if text is None or mime not in ("application/json", "application/xml"):
        return text
    if mime == "application/xml":
        return canonicalize(text.partition("?>")[2] or text, strip_text=True)
    return json.loads(
        text, parse_float=lambda d: [Decimal(d)], parse_int=lambda d: [Decimal(d)], object_pairs_hook=tuple
    )
