import os
from contextlib import suppress

import pytest

from hinny.connectors import sql
from tests.sql.targets import Target

# The URL of an Oracle schema in which the tests may create and drop tables.
ORACLE = os.environ.get("HINNY_TEST_ORACLE_URL")
SERVERS = ["postgres", "mariadb"]


def _on_server(request, kind):
    server = request.getfixturevalue(kind)
    return Target(kind, server.new_database(), server)


@pytest.fixture
def lite(tmp_path):
    return Target("sqlite", f"sqlite:///{tmp_path}/test.db")


@pytest.fixture
def pg(request):
    return _on_server(request, "postgres")


@pytest.fixture
def maria(request):
    return _on_server(request, "mariadb")


@pytest.fixture(params=SERVERS)
def served(request):
    """A database whose server the test may stop."""
    return _on_server(request, request.param)


@pytest.fixture(params=["sqlite", *SERVERS, "firebird", *(["oracle"] if ORACLE else [])])
def target(request, lite):
    """An empty database of each kind in turn."""
    if request.param != "oracle":
        yield lite if request.param == "sqlite" else _on_server(request, request.param)
        return
    oracle = Target("oracle", ORACLE)
    yield oracle
    for table in [*reversed(oracle.tables), "hinny_receipts", "dead_letters"]:
        with suppress(Exception):
            oracle.run(f"DROP TABLE {table} PURGE")


@pytest.fixture(params=["sqlite", *SERVERS])
def native(request, lite):
    """An empty database of each kind that has a dialect of its own, and a server to test it on."""
    return lite if request.param == "sqlite" else _on_server(request, request.param)


@pytest.fixture
def db(target):
    with sql.Database(target.url) as database:
        yield database
