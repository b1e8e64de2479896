"""Mule's typed errors."""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import cache
from typing import Any

from hinny import dataweave
from hinny.masking.secrets import scrub
from hinny.model.errors import HinnyError, Misconfigured, OutcomeUnknown, Unavailable
from hinny.model.result import Result

ANY = "MULE:ANY"
EXPRESSION = "MULE:EXPRESSION"
CRITICAL = "MULE:CRITICAL"
_PLACE = re.compile(r"^.+?\.xml line \d+: ", re.I)
_PARENTS = {
    "MULE:COMPOSITE_ROUTING": "MULE:ROUTING",
    "MULE:CLIENT_SECURITY": "MULE:SECURITY",
    "HTTP:UNAUTHORIZED": "MULE:CLIENT_SECURITY",
    "HTTP:FORBIDDEN": "MULE:CLIENT_SECURITY",
    "VALIDATION:VALIDATION": "MULE:VALIDATION",
}

#: Gives the identifier, such as "QUERY_EXECUTION", of an error that a connector raised.
Classify = Callable[[Exception], str]


class MuleError(HinnyError):
    """Made by `failure`, whose classes are named after the type, so that the store shows Mule's name."""

    type = "MULE:UNKNOWN"

    def __init__(self, description: str) -> None:
        super().__init__(description)
        self.description = scrub(description)
        #: The file and line of the element that failed.
        self.place = ""
        #: What the engine must hear instead, since the record is not at fault.
        self.fault: HinnyError | None = None
        #: The message that came with it, such as an HTTP response.
        self.message: Any = None
        self.underlying: list[MuleError] = []

    def __str__(self) -> str:
        return f"{self.place}: {self.description}" if self.place else self.description

    def for_engine(self) -> HinnyError:
        if isinstance(fault := self.fault, Unavailable):
            kind = _outage_class_of(self.type)
            outage = kind(str(self), retry_after=fault.retry_after, maybe_sent=fault.maybe_sent)
            # A call that always times out may be one record's fault, which the engine finds out.
            vars(outage)["maybe_outage"] = getattr(fault, "maybe_outage", False)
            return outage
        if fault is None:
            return self
        return (OutcomeUnknown if isinstance(fault, OutcomeUnknown) else Misconfigured)(str(self))

    def matches(self, pattern: str) -> bool:
        """Whether a handler's type names this error, one of its ancestors, or the error that retries hid."""
        if self.type == CRITICAL:
            return False
        namespace, _, identifier = qualified(pattern).partition(":")
        names = [name.partition(":") for name in lineage(self.type)]
        if any(namespace in ("*", each[0]) and identifier in ("*", each[2]) for each in names):
            return True
        return self.type == "MULE:RETRY_EXHAUSTED" and any(each.matches(pattern) for each in self.underlying)

    def view(self) -> dict[str, Any]:
        """What a script sees as `error`."""
        cause = exception_view(self.type, self.description)
        children = [each.view() for each in self.underlying]
        is_composite = self.type == "MULE:COMPOSITE_ROUTING"
        return {
            "description": self.description,
            "detailedDescription": self.description,
            "errorType": type_view(self.type),
            "errorMessage": self.message,
            "muleMessage": self.message,
            "cause": cause,
            "exception": cause,
            "failingComponent": self.place,
            "childErrors": children if is_composite else [],
            "suppressedErrors": [] if is_composite else children,
        }


class FlowFailed(HinnyError):
    """A flow ended with an error that nothing handled. `results` are of the instances that it had started."""

    def __init__(self, message: str, results: list[Result]) -> None:
        super().__init__(message)
        self.results = results


class Printed:
    """A value that is logged as `text`, as Java would print it."""

    @property
    def text(self) -> str:
        raise NotImplementedError


class Bean(Printed, dict[str, Any]):
    text = ""


def _bean(text: str, fields: dict[str, Any]) -> Bean:
    bean = Bean(fields)
    bean.text = text
    return bean


def qualified(name: str) -> str:
    name = name.strip().upper()
    return name if ":" in name else "MULE:" + ("ANY" if name == "*" else name)


@cache
def _class_of(name: str) -> type[MuleError]:
    return type(name, (MuleError,), {"type": name})


@cache
def _outage_class_of(name: str) -> type[Unavailable]:
    """It has Mule's name too, in case that its record is blamed."""
    return type(name, (Unavailable,), {})


def failure(type: str, description: str, fault: HinnyError | None = None) -> MuleError:
    error = _class_of(type)(description)
    error.fault = fault
    return error


def lineage(name: str) -> list[str]:
    namespace, _, identifier = name.partition(":")
    if name == ANY:
        return [name]
    if namespace != "MULE" and identifier in ("CONNECTIVITY", "RETRY_EXHAUSTED"):
        return [name, *lineage(f"MULE:{identifier}")]
    return [name, *lineage(_PARENTS.get(name, "VALIDATION:VALIDATION" if namespace == "VALIDATION" else ANY))]


def type_view(name: str) -> dict[str, Any]:
    namespace, _, identifier = name.partition(":")
    parent = type_view(lineage(name)[1]) if name != ANY else None
    return _bean(
        name, {"namespace": namespace, "identifier": identifier, "asString": name, "parentErrorType": parent}
    )


def exception_view(type: str, message: str) -> dict[str, Any]:
    """The parts of a Java exception that applications read."""
    message = _PLACE.sub("", message, count=1)
    texts = {"message": message, "localizedMessage": message, "detailMessage": message}
    return _bean(
        f"{type}: {message}",
        {**texts, "errorType": type_view(qualified(type)), "cause": _bean(message, texts)},
    )


def typed(error: Exception, namespace: str, classify: Classify | None) -> MuleError:
    """Any error as one that a handler can match."""
    if isinstance(error, MuleError):
        return error
    if isinstance(error, dataweave.Error):
        return failure(EXPRESSION, str(error))
    if isinstance(error, RecursionError):
        return failure(CRITICAL, "Flows call each other too deeply.")
    fault = error if isinstance(error, Unavailable | Misconfigured | OutcomeUnknown) else None
    if classify and isinstance(error, HinnyError | OSError):
        identifier = "CONNECTIVITY" if isinstance(error, Unavailable) else classify(error)
        reason = f"{error.strerror}: {error.filename}" if getattr(error, "filename", None) else str(error)  # type: ignore[union-attr]
        return failure(f"{namespace}:{identifier}", reason, fault)
    named = str(error) if isinstance(error, HinnyError) else f"{type(error).__name__}: {error}"
    return failure("MULE:UNKNOWN", named, fault)
