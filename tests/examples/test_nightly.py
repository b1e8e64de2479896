import runpy
import shutil
from pathlib import Path

from tests.crashes.place import Place

EXAMPLE = Path(__file__).parents[2] / "examples" / "nightly"


def test_bad_rows_fail_alone_and_can_be_mended(tmp_path):
    place = Place(tmp_path, "")
    shutil.copy(EXAMPLE / "job.py", tmp_path)
    runpy.run_path(str(EXAMPLE / "prepare.py"))["prepare"](tmp_path, 3000)
    (tmp_path / "warehouse.db").rename(tmp_path / "target.db")
    (tmp_path / "warehouse.db").symlink_to("target.db")

    assert place.run() == 3
    assert "2,968 transactions stored, 32 in dead_letters" in place.output
    by_step = "SELECT step, count(*) FROM dead_letters GROUP BY 1"
    assert place.rows(by_step) == [("load", 1), ("store", 1), ("validate", 30)]
    assert place.hinny("show", "last", "--record", "347") == 0
    assert "line 348" in place.output and "'n/a' is not a number" in place.output

    place.hinny("failures", "last", "--output", "bad.csv")
    (tmp_path / "bad.csv").write_bytes((tmp_path / "bad.csv").read_bytes().replace(b",n/a,", b",12.50,"))
    assert place.hinny("retry", "last", "--with", "bad.csv") == 3
    assert place.rows(by_step) == [("load", 1), ("store", 1)]
    assert place.rows("SELECT count(*), sum(id = 'T000000347' AND cents = 1250) FROM tx") == [(2998, 1)]
