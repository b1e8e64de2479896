import pytest


@pytest.fixture
def folder(tmp_path):
    """An empty folder, apart from the hinny home."""
    (tmp_path / "data").mkdir()
    return tmp_path / "data"


@pytest.fixture(params=["local", "sftp"])
def url(request):
    """Names a path as it is reached locally, and again as it is reached by SFTP."""
    return str if request.param == "local" else request.getfixturevalue("sftp_server").url
