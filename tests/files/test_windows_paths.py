"""Windows' paths, with its rules for them put in place of this system's."""

import ntpath
import os
from types import SimpleNamespace

import pytest

from hinny.connectors import files
from hinny.connectors.files import local, location
from hinny.model.errors import Misconfigured


@pytest.fixture(autouse=True)
def windows(monkeypatch, folder):
    def makedirs(path, exist_ok):
        raise FileNotFoundError(2, "The system cannot find the path specified", path)

    monkeypatch.chdir(folder)
    like_windows = SimpleNamespace(**{**vars(os), "path": ntpath, "sep": "\\", "makedirs": makedirs})
    for module in (local, location):
        monkeypatch.setattr(module, "os", like_windows)


@pytest.mark.parametrize(
    ("url", "path"),
    [
        ("file:///C:/in.csv", "C:/in.csv"),
        ("file://localhost/c:/my%20files/in.csv", "c:/my files/in.csv"),
        ("file://C:/in.csv", "C:/in.csv"),
        ("file:///C:\\data\\in.csv", "C:/data/in.csv"),
        ("file://server/share/in.csv", "//server/share/in.csv"),
        ("file://localhost2/share/in.csv", "//localhost2/share/in.csv"),
        ("file:////server/share/in.csv", "//server/share/in.csv"),
        ("C:\\data\\in.csv", "C:/data/in.csv"),
        ("\\\\server\\share\\in.csv", "//server/share/in.csv"),
    ],
)
def test_each_spelling_names_its_file(url, path):
    assert files.locate(url).path == path


@pytest.mark.parametrize("root", ["Z:", "//no-server/share"])
def test_a_drive_or_share_that_is_not_there_is_named(root):
    with pytest.raises(Misconfigured, match=f"{root}/? is not there"):
        files.locate(root).connect().mkdirs(f"{root}/out/today")


def test_a_pattern_at_a_drives_root_is_not_sought_in_its_working_folder(folder):
    (folder / "C:").mkdir()
    (folder / "C:" / "a.csv").write_text("")
    system, asked = files.locate("C:/").connect(), []
    system.entries = lambda path, real=system.entries: asked.append(path) or real(path)
    assert ([entry.path for entry in system.glob("C:/*.csv")], asked) == (["C:/a.csv"], ["C:/"])
