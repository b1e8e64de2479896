import json
from pathlib import Path

import pytest

from tests.cli.command import counts, hinny, one

pytestmark = pytest.mark.usefixtures("folder")

APPLICATION = """\
<mule xmlns="http://www.mulesoft.org/schema/mule/core" xmlns:batch="http://www.mulesoft.org/schema/mule/batch">
  <flow name="import">
    <batch:job jobName="shares" maxFailedRecords="${limit}">
      <batch:process-records>
        <batch:step name="divide"><set-payload value="#[100 / payload.n]"/></batch:step>
      </batch:process-records>
    </batch:job>
    %s
  </flow>
  %s
</mule>
"""


def write(after_the_job="", other_flows=""):
    Path("app.xml").write_text(APPLICATION % (after_the_job, other_flows))
    Path("in.json").write_text('[{"n": 1}, {"n": 0}]')


def test_a_flow_exits_as_its_instance_which_is_then_operated_like_any_other():
    write()
    assert counts(one("run", "app.xml", "--payload", "in.json", "-D", "limit=-1", exits=3)) == (1, 1, 0)
    hinny("failures", "last", "--output", "bad.csv")
    Path("bad.csv").write_text(Path("bad.csv").read_text().replace("\n0,", "\n5,"))
    assert counts(one("retry", "last", "--with", "bad.csv")) == (2, 0, 0)


def test_a_flow_that_fails_exits_1_and_still_reports_its_instance():
    write('<raise-error type="APP:BROKEN" description="It broke."/>')
    done = hinny(
        "run", "app.xml", "--flow", "import", "--payload", "in.json", "-Dlimit=-1", "--json", exits=1
    )
    assert json.loads(done.stdout)["job"] == "shares"
    assert "It broke." in done.stderr


def test_check_says_which_flows_can_run_and_why_not():
    write(other_flows='<flow name="odd"><teleport/></flow>')
    checked = one("check", "app.xml", "-D", "limit=0", exits=2)
    assert (checked["runnable"], checked["flows"]) == (False, {"import": True, "odd": False})
    [problem] = checked["problems"]
    assert (Path(problem["file"]).name, problem["line"]) == ("app.xml", 10)
    assert "teleport" in problem["message"]
