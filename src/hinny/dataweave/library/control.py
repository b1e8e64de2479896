"""dw::Runtime and dw::util::Timer."""

import time
from collections.abc import Iterator
from typing import Any

from hinny.dataweave.errors import OVERRUNS, DivisionByZero, Error, UserError, overrun
from hinny.dataweave.runtime.coercion import to_number
from hinny.dataweave.runtime.functions import Callback, taking
from hinny.dataweave.runtime.operators import condition
from hinny.dataweave.runtime.overloads import Module
from hinny.dataweave.runtime.values import as_list

RUNTIME, TIMER = Module(), Module()


@RUNTIME.define("fail", "String?")
def _fail(message: str = "Error") -> Any:
    raise UserError(message)


@RUNTIME.define("failIf", "Any Function String?")
def _fail_if(value: Any, test: Callback, message: str = "Failed") -> Any:
    return _fail(message) if condition(taking(test, 1)(value)) else value


@RUNTIME.define("try", "Function")
def _try(compute: Callback) -> dict[str, Any]:
    try:
        result = taking(compute, 0)()
        return {"success": True, "result": as_list(result) if isinstance(result, Iterator) else result}
    except (Error, *OVERRUNS) as raised:
        error = raised if isinstance(raised, Error) else overrun(raised)
        # Scripts test for Mule's own words here.
        message = "Division by zero" if isinstance(error, DivisionByZero) else str(error)
        return {"success": False, "error": {"kind": error.kind, "message": message}}


@RUNTIME.define("orElse", "Object Function")
def _or_else(tried: Any, other: Callback) -> Any:
    return tried.get("result") if condition(tried.get("success")) else taking(other, 0)()


@RUNTIME.define("orElseTry", "Object Function")
def _or_else_try(tried: Any, other: Callback) -> Any:
    return tried if condition(tried.get("success")) else _try(other)


@RUNTIME.define("wait", "Any Number")
def _wait(value: Any, milliseconds: Any) -> Any:
    time.sleep(max(0, float(milliseconds) / 1000))
    return value


TIMER.add("currentMilliseconds", "", lambda: time.time_ns() // 10**6)
TIMER.add("toMilliseconds", "DateTime", lambda moment: int(to_number(moment, {"unit": "milliseconds"})))
