"""hinny's own stand-in for a Salesforce org."""

import pytest


@pytest.fixture
def salesforce_server():
    """An empty org in which Account, Contact and Case have the external id External_Id__c."""
    from hinny.testing.salesforce import Server

    with Server() as server:
        for name in ("Account", "Contact", "Case"):
            server.add_external_id(name, "External_Id__c")
        yield server
