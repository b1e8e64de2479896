"""A local stand-in for a Salesforce org, strict about the documented protocol. Loopback only."""

from hinny.testing.salesforce.schema import Field
from hinny.testing.salesforce.server import Server

__all__ = ["Field", "Server"]
