import pytest

from hinny.connectors.salesforce import saving


@pytest.fixture
def server(salesforce_server):
    return salesforce_server


@pytest.fixture
def org(server, monkeypatch):
    monkeypatch.setattr(saving, "pauses", lambda first, longest: iter([0, 0, 0, 60]))
    return server.client()
