"""Objects, their fields, and the values that a field takes."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime
from typing import Any

from hinny.testing.salesforce.wire import ApiError, RowError

NUMBERS = ("int", "double", "currency", "percent")
TEXTS = ("string", "textarea", "email", "phone", "url", "picklist", "multipicklist")
IDS = ("id", "reference")
_TYPES = (*NUMBERS, *TEXTS, *IDS, "boolean", "date", "datetime")
_EMAIL = re.compile(r"[^@\s]+@[^@\s.]+(\.[^@\s.]+)+")
_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_DATETIME = re.compile(r"\d{4}-\d\d-\d\d(T\d\d:\d\d:\d\d(\.\d+)?(Z|[+-]\d\d:?\d\d)?)?")
ID = re.compile(r"[a-zA-Z0-9]{15}([a-zA-Z0-9]{3})?")


@dataclass(frozen=True)
class Field:
    """`type` is one of Salesforce's own names, such as "string", "currency", "datetime" or "reference"."""

    type: str = "string"
    length: int = 255
    required: bool = False
    external_id: bool = False
    unique: bool = False
    #: The object that a "reference" points to.
    to: str | None = None
    #: The values of a restricted picklist.
    values: tuple[str, ...] = ()
    default: Any = None
    read_only: bool = False
    name: str = ""

    def __post_init__(self) -> None:
        if self.type not in _TYPES:
            raise ValueError(f"A field's type is one of {', '.join(_TYPES)}, not {self.type!r}.")
        if (self.type == "reference") != (self.to is not None):
            raise ValueError('A field of type "reference", and no other, names its object with to=.')

    @property
    def relationship(self) -> str | None:
        if self.type != "reference":
            return None
        return f"{self.name[:-3]}__r" if self.name.endswith("__c") else self.name.removesuffix("Id")

    def parse(self, value: Any) -> Any:
        """The value as it is stored. One of the wrong type refuses the whole request."""
        if isinstance(value, str):
            value = value.strip()
        if value is None or (value == "" and self.type not in ("date", "datetime")):
            return False if self.type == "boolean" else None
        try:
            return self._convert(value)
        except (ValueError, TypeError, OverflowError):
            message = f"Cannot deserialize instance of {self.type} from value {value} for {self.name}"
            raise ApiError("JSON_PARSER_ERROR", message) from None

    def _convert(self, value: Any) -> Any:
        if isinstance(value, dict | list):
            raise TypeError
        if self.type in TEXTS or self.type in IDS:
            text = str(value).lower() if isinstance(value, bool) or self.type == "email" else str(value)
            return long_id(text) if self.type in IDS and ID.fullmatch(text) else text
        if self.type == "boolean":
            return bool(("false", "true").index(str(value).lower()))
        if self.type in NUMBERS:
            if isinstance(value, bool) or not math.isfinite(float(value)):
                raise ValueError
            return int(value) if self.type == "int" else float(value)
        if not (_DATE if self.type == "date" else _DATETIME).fullmatch(value):
            raise ValueError
        if self.type == "date":
            return date.fromisoformat(value)
        moment = datetime.fromisoformat(value).replace(microsecond=0)
        return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)

    def check(self, value: Any) -> None:
        if not isinstance(value, str):
            return
        name = self.name
        if self.type in IDS and not ID.fullmatch(value):
            raise RowError("MALFORMED_ID", f"{name}: id value of incorrect type: {value}", name)
        if len(value) > self.length:
            message = f"{name}: data value too large: {value} (max length={self.length})"
            raise RowError("STRING_TOO_LONG", message, name)
        if self.type == "email" and not _EMAIL.fullmatch(value):
            raise RowError("INVALID_EMAIL_ADDRESS", f"{name}: invalid email address: {value}", name)
        if self.values and value not in self.values:
            message = f"{name}: bad value for restricted picklist field: {value}"
            raise RowError("INVALID_OR_NULL_FOR_RESTRICTED_PICKLIST", message, name)

    def describe(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "type": self.type,
            "length": self.length if self.type in TEXTS else 0,
            "nillable": not self.required,
            "createable": not self.read_only,
            "updateable": not self.read_only,
            "externalId": self.external_id,
            "unique": self.unique,
            "referenceTo": [self.to] if self.to else [],
            "relationshipName": self.relationship,
        }


def long_id(short: str) -> str:
    """The 18-character form, whose last three spell out which of the others are capitals."""
    bits = [sum(char.isupper() << n for n, char in enumerate(short[at : at + 5])) for at in (0, 5, 10)]
    return short[:15] + "".join("ABCDEFGHIJKLMNOPQRSTUVWXYZ012345"[each] for each in bits)


def as_json(value: Any) -> Any:
    if isinstance(value, datetime):
        return value.strftime("%Y-%m-%dT%H:%M:%S.000+0000")
    return value.isoformat() if isinstance(value, date) else value


SYSTEM_FIELDS = {
    "Id": Field("id", read_only=True),
    "IsDeleted": Field("boolean", read_only=True),
    **dict.fromkeys(("CreatedDate", "LastModifiedDate", "SystemModstamp"), Field("datetime", read_only=True)),
}


def _address(prefix: str) -> dict[str, Field]:
    lengths = {"Street": 255, "City": 40, "State": 80, "PostalCode": 20, "Country": 80}
    return {prefix + name: Field(length=length) for name, length in lengths.items()}


_PICKLIST, _PHONE, _ACCOUNT = Field("picklist"), Field("phone", 40), Field("reference", to="Account")
_DESCRIPTION = {"Description": Field("textarea", 32_000)}
_COMPANY = {
    "Industry": _PICKLIST,
    "Rating": _PICKLIST,
    "Website": Field("url"),
    "AnnualRevenue": Field("currency"),
    "NumberOfEmployees": Field("int"),
}
_PERSON = {
    "Salutation": _PICKLIST,
    "FirstName": Field(length=40),
    "LastName": Field(length=80, required=True),
    "Name": Field(length=121, read_only=True),
    "Email": Field("email", 80),
    "Title": Field(length=128),
    "LeadSource": _PICKLIST,
    "HasOptedOutOfEmail": Field("boolean"),
    **dict.fromkeys(("Phone", "MobilePhone", "Fax"), _PHONE),
    **_DESCRIPTION,
}

#: For each standard object, the start of its ids, and its fields.
STANDARD: dict[str, tuple[str, dict[str, Field]]] = {
    "Account": (
        "001",
        {
            "Name": Field(required=True),
            "AccountNumber": Field(length=40),
            "Type": _PICKLIST,
            "ParentId": _ACCOUNT,
            **dict.fromkeys(("Phone", "Fax"), _PHONE),
            **_COMPANY,
            **_address("Billing"),
            **_address("Shipping"),
            **_DESCRIPTION,
        },
    ),
    "Contact": (
        "003",
        {
            **_PERSON,
            "AccountId": _ACCOUNT,
            "Department": Field(length=80),
            "Birthdate": Field("date"),
            **_address("Mailing"),
        },
    ),
    "Lead": (
        "00Q",
        {
            **_PERSON,
            **_COMPANY,
            "Company": Field(required=True),
            "Status": replace(_PICKLIST, default="Open - Not Contacted"),
            **_address(""),
        },
    ),
    "Case": (
        "500",
        {
            "CaseNumber": Field(read_only=True),
            "Subject": Field(),
            "Status": replace(_PICKLIST, default="New"),
            "Priority": replace(_PICKLIST, default="Medium"),
            **dict.fromkeys(("Origin", "Type", "Reason"), _PICKLIST),
            "AccountId": _ACCOUNT,
            "ContactId": Field("reference", to="Contact"),
            "SuppliedName": Field(length=80),
            "SuppliedEmail": Field("email", 80),
            "IsEscalated": Field("boolean"),
            **_DESCRIPTION,
        },
    ),
}
