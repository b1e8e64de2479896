"""The modules that come with the language. Each is loaded when a script first names it."""

import importlib
from collections.abc import Mapping
from typing import Any

from hinny.dataweave.library import core_collections, core_scalars

CORE: Mapping[str, Any] = {**core_collections.MODULE, **core_scalars.MODULE}
#: Not a name that a script can import.
VERSION_1 = "DataWeave 1"
# Each module's Python module, and its name in there.
_MODULES = {
    VERSION_1: ("version1", "CORE"),
    "dw::core::Strings": ("strings", "MODULE"),
    "dw::core::Arrays": ("arrays", "ARRAYS"),
    "dw::core::Objects": ("arrays", "OBJECTS"),
    "dw::core::Numbers": ("numbers", "NUMBERS"),
    "dw::util::Math": ("numbers", "MATH"),
    "dw::core::Dates": ("dates", "DATES"),
    "dw::core::Periods": ("dates", "PERIODS"),
    "dw::core::Binaries": ("binaries", "BINARIES"),
    "dw::Crypto": ("binaries", "CRYPTO"),
    "dw::core::URL": ("urls", "MODULE"),
    "dw::Runtime": ("control", "RUNTIME"),
    "dw::util::Timer": ("control", "TIMER"),
    "dw::util::Coercions": ("coercions", "MODULE"),
    "dw::util::Values": ("trees", "VALUES"),
    "dw::util::Tree": ("trees", "TREE"),
}


def module(name: str) -> Mapping[str, Any] | None:
    if name not in _MODULES:
        return None
    file, member = _MODULES[name]
    found: Mapping[str, Any] = getattr(importlib.import_module(f"{__name__}.{file}"), member)
    return found


def advice(name: str) -> str:
    """What to say about a name that a script uses without having it."""
    if name == "readUrl":
        return " It is not supported: a script reads only what it is given."
    home = next((each for each in _MODULES if each != VERSION_1 and name in (module(each) or ())), None)
    return f" Add `import {name} from {home}` to the header." if home else ""
