import logging

import pytest

from tests.mule.apps import Apps


@pytest.fixture
def apps(tmp_path, caplog, monkeypatch):
    monkeypatch.chdir(tmp_path)
    caplog.set_level(logging.INFO, "hinny")
    return Apps(tmp_path, caplog)
