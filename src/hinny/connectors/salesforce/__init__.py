"""Salesforce: a client for steps, a query source with a watermark, and sinks."""

from hinny.connectors.salesforce.client import Client
from hinny.connectors.salesforce.errors import Outcome, QuotaExhausted, Refused
from hinny.connectors.salesforce.sinks import create, delete, update, upsert
from hinny.connectors.salesforce.source import query

__all__ = ["Client", "Outcome", "QuotaExhausted", "Refused", "create", "delete", "query", "update", "upsert"]
