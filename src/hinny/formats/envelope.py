"""Tells the wrapping around a list of records from one record that holds a list, in JSON and in XML."""

import re
from collections.abc import Iterable

from hinny.model.errors import InputError

# What a service's answer or an export says about its list.
describes = re.compile(
    r"(^|_)count|total|size|length|limit|offset|pag[ei]|next|prev|cursor|more|done|link|url|meta|head|trailer"
    r"|footer|info|summary|status|success|^ok$|error|message|version|generat|export|creat|updat|made|date|time"
    r"|request|source|title|description|comment|object|schema|^[@$]",
    re.I,
).search
_ANY_RECORDS = re.compile(r"data|results?|records?|rows?|entries|features|value", re.I)
ID = re.compile(r"(.*[_@])?(id|ID|Id|number|no)|.*[a-z](Id|ID|Number|No)")


def wraps(name: str, beside: Iterable[str]) -> bool:
    """Whether the list of that name holds the records, given the names of the values beside it."""
    others = [other for other in beside if not describes(other)]
    return not others or (bool(_ANY_RECORDS.fullmatch(name)) and not any(map(ID.fullmatch, others)))


def unclear(name: str, paths: list[str]) -> InputError:
    choices = f"{' or '.join(map(repr, paths[:-1][:6]))}, or {paths[-1]!r} if that is one record"
    return InputError(f"{name}: it is not clear which elements are the records. Pass record_path={choices}.")
