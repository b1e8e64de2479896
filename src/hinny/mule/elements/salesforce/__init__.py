"""The Salesforce connector: salesforce: in Mule 4, and sfdc: in Mule 3."""

from hinny.mule.elements.salesforce import bulk, queries, writes  # noqa: F401
