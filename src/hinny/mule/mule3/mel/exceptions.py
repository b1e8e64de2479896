"""The Java exceptions that Mule 3 would have for an error, by which an exception strategy is chosen."""

from __future__ import annotations

import fnmatch
import re
from collections.abc import Mapping
from typing import Any

#: A pattern for an error's type and message, and the class that is then among its causes.
_CAUSES = (
    (r"EXPRESSION Execution of the expression", "org.mule.api.expression.ExpressionRuntimeException"),
    (
        r"EXPRESSION (?!Execution of the expression)",
        "com.mulesoft.weave.mule.exception.WeaveExecutionException",
    ),
    (r"failed: For input string", "java.lang.NumberFormatException"),
    (r"failed: Division by zero", "java.lang.ArithmeticException"),
    (r"failed: .* (of|on) null", "java.lang.NullPointerException"),
    (r"failed: (String i|I)ndex", "java.lang.IndexOutOfBoundsException"),
    (r"^MULE:TRANSFORMATION", "org.mule.api.transformer.TransformerException"),
    (r"^MULE:RETRY_EXHAUSTED", "org.mule.retry.RetryPolicyExhaustedException"),
    (r"^MULE:COMPOSITE_ROUTING", "org.mule.routing.CompositeRoutingException"),
    (r"^MULE:(DUPLICATE_MESSAGE|UNACCEPTED)", "org.mule.api.routing.filter.FilterUnacceptedException"),
    (r"^VALIDATION:", "org.mule.extension.validation.api.ValidationException"),
    (r"^DB:", "java.sql.SQLException"),
    (r"(?i)^DB:.*(constraint|duplicate|cannot be null)", "java.sql.SQLIntegrityConstraintViolationException"),
    (r"^DB:BAD_SQL_SYNTAX", "java.sql.SQLSyntaxErrorException"),
    (r"^\w+:CONNECTIVITY", "java.net.ConnectException"),
    (r"^\w+:TIMEOUT", "java.util.concurrent.TimeoutException"),
    (r"HTTP \w+ on resource", "org.mule.module.http.internal.request.ResponseValidatorException"),
    (r"^(FILE|SFTP):", "java.io.IOException"),
    (r"^FILE:ILLEGAL_PATH", "java.io.FileNotFoundException"),
    (r"^OS:KEY_NOT_FOUND", "org.mule.api.store.ObjectDoesNotExistException"),
    (r"^OS:KEY_ALREADY_EXISTS", "org.mule.api.store.ObjectAlreadyExistsException"),
    (r"^SALESFORCE:", "org.mule.modules.salesforce.exception.SalesforceException"),
)
_ALWAYS = {"Throwable", "Exception", "MuleException", "MessagingException"}
_SUPERCLASSES = {
    "ExpressionRuntimeException": "MuleRuntimeException RuntimeException",
    "NumberFormatException": "IllegalArgumentException RuntimeException",
    "ConnectException": "SocketException IOException",
    **dict.fromkeys(("ObjectDoesNotExistException", "ObjectAlreadyExistsException"), "ObjectStoreException"),
}
#: The exception of a Python function goes by the name of its class.
_OF_PYTHON = re.compile(r"MULE:UNKNOWN (\w+): ")


def _causes(exception: Mapping[str, Any]) -> list[str]:
    text = f"{exception['errorType']['asString']} {exception['message']}"
    own = _OF_PYTHON.match(text)
    return [name for pattern, name in _CAUSES if re.search(pattern, text)] + ([own[1]] if own else [])


def caused_exactly_by(exception: Mapping[str, Any], name: str) -> bool:
    return any(each.rpartition(".")[2] == name for each in _causes(exception))


def caused_by(exception: Mapping[str, Any], name: str) -> bool:
    own = [each.rpartition(".")[2] for each in _causes(exception)]
    return name in _ALWAYS or any(name in (each, *_SUPERCLASSES.get(each, "").split()) for each in own)


def cause_matches(exception: Mapping[str, Any], pattern: str) -> bool:
    """Mule's manual calls it a regular expression, and shows it with wildcards."""
    wildcards = pattern.replace(".*", "*").replace("\\.", ".")
    return any(
        fnmatch.fnmatchcase(each, wildcards)
        for each in [*_causes(exception), "org.mule.api.MessagingException"]
    )
