import pytest


@pytest.fixture(params=["folder", "postgresql"])
def any_home(request, home, monkeypatch):
    """The location of a new home of each kind, which is also $HINNY_HOME."""
    location = request.getfixturevalue("postgres_url") if request.param == "postgresql" else str(home)
    monkeypatch.setenv("HINNY_HOME", location)
    return location
