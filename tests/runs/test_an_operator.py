"""Random sequences of what operators do. `make chaos` plays many more."""

import subprocess
import sys

import pytest

from tests.crashes.place import ROOT


@pytest.mark.skipif(sys.platform == "win32", reason="it forks")
@pytest.mark.parametrize("seed", [*range(8), 10, 40, 46, 88, 100, 130, 182, 199, 18048, 27014])
def test_no_row_is_doubled_reverted_or_missing(seed, tmp_path):
    # In a process of its own, since one with threads must not fork.
    command = [sys.executable, "-m", "tests.runs.playing", str(seed), tmp_path / "place"]
    played = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert played.returncode == 0, played.stdout + played.stderr
