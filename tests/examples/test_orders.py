import zipfile

from hinny.connectors import files
from tests.crashes.place import KILLED, ROOT, Place
from tests.examples.copies import Copy


def test_a_feed_in_s3_is_written_whole_and_once_through_kills(tmp_path, bucket, monkeypatch):
    Copy("orders", tmp_path)
    bucket.put("feed.zip", (tmp_path / "feed.zip").read_bytes())
    (tmp_path / "shop.db").rename(tmp_path / "target.db")
    monkeypatch.setenv("SHOP_URL", "sqlite:///target.db")
    place, feed = Place(tmp_path, (tmp_path / "job.py").read_text()), f"feed={bucket.url('feed.zip')}"
    commit = 5
    while (code := place.run("-p", feed, kill_at=(commit, "after"))) == KILLED and all(
        it.open for it in place.results()
    ):
        commit += 1
    assert commit > 8 and code in (3, KILLED) and place.result().filtered_records == 4
    assert place.rows("SELECT count(*), count(DISTINCT reference) FROM orders") == [(195, 195)]
    assert place.rows("SELECT count(*), sum(cents) FROM order_lines") == [(585, 195 * 3597)]
    place.execute("INSERT INTO prices VALUES ('gone', 250)")
    assert place.hinny("retry", "last") == 0 and place.rows("SELECT count(*) FROM order_lines") == [(588,)]
    [written] = tmp_path.glob("*.parquet")
    assert [len(order["lines"]) for order in files.read(written)] == [3] * 196
    assert len((ROOT / "examples/orders/job.py").read_text().splitlines()) <= 35


def test_a_wrong_control_total_writes_nothing(tmp_path):
    shop = Copy("orders", tmp_path)
    with (
        zipfile.ZipFile(tmp_path / "feed.zip") as feed,
        zipfile.ZipFile(tmp_path / "short.zip", "w") as short,
    ):
        short.writestr("lines.csv", b"".join(feed.read("lines.csv").splitlines(keepends=True)[:-1]))
        short.writestr("control.csv", feed.read("control.csv"))
    assert shop.run("-p", "feed=short.zip") == 1 and "the vendor says 1200" in shop.output
    assert not shop.sql("shop.db", "SELECT 1 FROM sqlite_master WHERE name = 'orders'")
