import json
import runpy
from pathlib import Path

import pytest

from hinny import dataweave
from tests.dataweave.answers import FOLDER, cases, meaning

SHARED = Path(__file__).parents[3] / "shared" / "dataweave"


@pytest.mark.parametrize("topic", sorted(file.stem for file in FOLDER.glob("*.jsonl")))
def test_results_and_errors_are_those_of_mulesofts_runtime(topic):
    chosen, disagreements = [case for case in cases() if case.topic == topic], []
    for case in chosen:
        try:
            script = dataweave.compile(case.script)
            got, mime = script.render(case.payload()), script.format or "application/json"
        except dataweave.Error:
            got = mime = None
        if meaning(got, mime) != meaning(case.expected, mime):
            disagreements.append((case.script, case.expected, got))
    assert len(chosen) > 50
    assert disagreements == []


@pytest.mark.skipif(not SHARED.is_dir(), reason="MuleSoft's documented examples are not part of this project")
@pytest.mark.parametrize(("name", "least"), [("everyday", 100), ("documented", 515), ("version1", 140)])
def test_the_documented_examples_are_right_or_refused(name, least):
    judge = runpy.run_path(str(SHARED / "conformance"))["judge"]
    with open(SHARED / f"{name}.jsonl", encoding="utf-8") as lines:
        verdicts = [judge(json.loads(line))[0] for line in lines]
    assert set(verdicts) <= {"right", "refused"}
    assert verdicts.count("right") >= least
