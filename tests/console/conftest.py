import pytest

from hinny import console
from tests.cli.conftest import folder, start

__all__ = ["folder", "start"]


@pytest.fixture
def address(folder):
    with console.start(0) as address:
        yield address
