from pathlib import Path

import pytest

# Each module of tests/servers offers the fixtures that start one kind of server.
pytest_plugins = [
    f"tests.servers.{path.stem}" for path in sorted(Path(__file__).parent.glob("servers/[a-z]*.py"))
]


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """Every test has a hinny home of its own."""
    path = tmp_path / "home"
    monkeypatch.setenv("HINNY_HOME", str(path))
    return path
