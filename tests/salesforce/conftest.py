import pytest

from hinny.connectors.salesforce import saving


@pytest.fixture
def server(salesforce_server):
    return salesforce_server


@pytest.fixture
def org(server, monkeypatch):
    monkeypatch.setattr(saving, "LOCK_PAUSES", (0, 0, 0))
    return server.client()
