import gc
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from hinny import Job, Retry, Unavailable, UsageError, testing
from hinny.connectors import sql
from hinny.store.homes import open_home


def test_a_hand_built_record_can_have_failed():
    record = testing.record({"id": 1}, error=KeyError("cif"), step="enrich", number=347, vars={"a": 1})
    assert (record.number, record.input, record.status, record.vars) == (347, {"id": 1}, "failed", {"a": 1})
    assert record.errors[-1][:3] == ("enrich", "KeyError", "'cif'")


def test_a_run_leaves_the_real_home_alone_and_its_own_goes_with_the_result(home):
    job, homes = Job("failing"), []
    job.step(lambda number: homes.append(os.environ["HINNY_HOME"]) or 1 / number)
    result = testing.run(job, [0])
    assert (result.status, [each.number for each in result.failures()]) == ("failed", [1])
    assert (home.exists(), os.environ["HINNY_HOME"]) == (False, str(home))
    assert os.path.exists(homes[0])
    del result
    gc.collect()
    assert not os.path.exists(homes[0])


def test_a_stand_in_takes_the_place_of_a_sink_with_its_options():
    job, groups = Job("stored"), []
    job.aggregator(sql.insert("sqlite:///absent/shop.db", "tx"), name="store", size=2, accept=lambda n: n > 1)
    assert testing.run(job, [1, 2, 3, 4], instead={"store": groups.append}).ok
    assert groups == [[2, 3], [4]]
    with pytest.raises(UsageError, match="It has: store"):
        testing.run(job, [], instead={"stor": print})


def test_a_run_waits_for_no_retry_rate_or_outage():
    job, attempts = Job("patient"), []

    @job.step(retry=Retry(3, delay=3600), rate="1/h")
    def call(number, record):
        attempts.append(record.attempt)
        raise ValueError if record.attempt < 3 else Unavailable("down")

    assert testing.run(job, [1]).status == "interrupted"
    assert attempts == [1, 2, 3]


def test_runs_in_one_temporary_home_share_its_state(home):
    job = Job("daily")
    with testing.temporary_home() as path:
        job.run([1], instance_id="monday")
        with pytest.raises(UsageError, match="already has"):
            job.run([1], instance_id="monday")
        testing.run(job, [1])
        with open_home(path) as opened:
            assert len(list(opened.instances())) == 2
    assert not path.exists()
    assert not home.exists()


def test_the_tests_in_the_manual_pass(folder):
    page = (Path(__file__).parents[2] / "docs" / "testing.md").read_text()
    (folder / "test_manual.py").write_text("\n".join(re.findall(r"```python\n(.*?)```", page, re.S)))
    done = subprocess.run([sys.executable, "-m", "pytest", "-q"], capture_output=True, text=True)
    assert "3 passed" in done.stdout
