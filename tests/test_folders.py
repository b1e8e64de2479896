import os
import sys

import pytest

from hinny.folders import default_home


@pytest.mark.skipif(os.name == "nt", reason="The paths are written with slashes.")
@pytest.mark.parametrize(
    ("platform", "chosen", "expected"),
    [
        ("linux", "", "/home/ann/.local/state/hinny"),
        ("linux", "relative", "/home/ann/.local/state/hinny"),
        ("linux", "/state", "/state/hinny"),
        ("darwin", "", "/home/ann/Library/Application Support/hinny"),
        ("darwin", "/state", "/state/hinny"),
        ("win32", "/state", "/local/hinny/hinny"),
    ],
)
def test_the_default_home_is_where_the_first_version_had_it(monkeypatch, platform, chosen, expected):
    for name, value in {"HOME": "/home/ann", "XDG_STATE_HOME": chosen, "LOCALAPPDATA": "/local"}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(sys, "platform", platform)
    assert default_home() == expected
