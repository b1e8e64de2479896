"""The nightly workload as a Mule application, beside the bare loop and the same job in Python."""

from contextlib import closing
from pathlib import Path

from benchmarks.harness import HINNY, report
from benchmarks.nightly.runs import BARE, JOB, timed, write_input
from benchmarks.nightly.work import connect

ROWS = 1_000_000
APPLICATION = """<mule xmlns="http://www.mulesoft.org/schema/mule/core"
      xmlns:batch="http://www.mulesoft.org/schema/mule/batch"
      xmlns:db="http://www.mulesoft.org/schema/mule/db"
      xmlns:ee="http://www.mulesoft.org/schema/mule/ee/core"
      xmlns:file="http://www.mulesoft.org/schema/mule/file">
  <db:config name="target"><db:generic-connection url="jdbc:sqlite:target.db"/></db:config>
  <flow name="nightly">
    <file:read path="tx.csv"/>
    BEFORE
    <batch:job jobName="nightly" maxFailedRecords="-1">
      <batch:process-records>
        <batch:step name="validate">
          <ee:transform><ee:message><ee:set-payload>%dw 2.0
            output application/java
            ---
            payload update {
              case .amount -> $ as Number
              case .booked_at -> $ as LocalDateTime
            }
          </ee:set-payload></ee:message></ee:transform>
        </batch:step>
        <batch:step name="transform">
          <ee:transform><ee:message><ee:set-payload>%dw 2.0
            output application/java
            ---
            {
              id: payload.tx_id,
              cif: payload.cif,
              kind: lower(payload.kind),
              cents: floor(payload.amount * 100),
              day: payload.booked_at as String {format: "yyyy-MM-dd"},
              memo: trim(payload.memo)
            }
          </ee:set-payload></ee:message></ee:transform>
        </batch:step>
        <batch:step name="store">
          <batch:aggregator size="200">
            <db:bulk-insert config-ref="target">
              <db:sql>INSERT INTO tx (id, cif, kind, cents, day, memo)
                      VALUES (:id, :cif, :kind, :cents, :day, :memo)</db:sql>
            </db:bulk-insert>
          </batch:aggregator>
        </batch:step>
      </batch:process-records>
    </batch:job>
  </flow>
</mule>
"""
# What most applications put between the file and the job.
TO_JAVA = '<set-payload value="#[output application/java --- payload]"/>'


def _command(folder: Path, before: str = "") -> list:
    (folder / "nightly.xml").write_text(APPLICATION.replace("BEFORE", before))
    return [*HINNY, "run", "nightly.xml"]


def _digest(folder: Path) -> int:
    with closing(connect(folder / "target.db")) as target:
        return sum(map(hash, target.execute("SELECT * FROM tx")))


def run(folder: Path, rows: int = ROWS) -> None:
    write_input(folder, rows // 10)
    small = timed(_command(folder), folder, rows // 10 * 99 // 100)
    write_input(folder, rows)
    good = rows * 99 // 100
    bare, expected = timed(BARE, folder, good), _digest(folder)
    python = timed(JOB, folder, good)
    report(f"The bare loop, {rows:,} rows", bare.seconds, "s")
    report("The Python job", python.seconds, "s")
    for what, before in (("Mule XML", ""), ("Mule XML that first turns the CSV into Java", TO_JAVA)):
        mule = timed(_command(folder, before), folder, good)
        if _digest(folder) != expected:
            raise RuntimeError(f"{what} stored other rows than the bare loop")
        report(what, mule.seconds, "s")
        report("  against the bare loop", mule.seconds / bare.seconds, "x", at_most=2.5)
        report("  against the Python job", mule.seconds / python.seconds, "x")
        report("  peak memory", mule.megabytes, "MB")
        if not before:
            report(
                "  against that for a tenth of the rows", mule.megabytes / small.megabytes, "x", at_most=1.25
            )
