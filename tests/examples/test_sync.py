from hinny.connectors import sql
from tests.examples.copies import Copy


def test_each_run_copies_what_changed_and_an_old_retry_undoes_nothing(tmp_path):
    sync = Copy("sync", tmp_path)
    assert sync.run("--instance-id", "first") == 3
    assert sync.run() == 0 and "nothing is new" in sync.output

    mend = "UPDATE customers SET email = 'New@Example.com', updated_at = '2026-01-06 09:00:00' WHERE id = 7"
    sync.sql("shop.db", mend)
    sync.sql("shop.db", "INSERT INTO customers VALUES (501, 'Late', 'l@example.com', '2026-01-05 09:55:00')")
    assert sync.run() == 0
    assert [result.loaded_records for result in sync.results()] == [500, 2]

    sync.edit("job.py", 'raise BadRecord("The customer has no mail address.")', "return")
    assert sync.hinny("retry", "first") == 0
    assert sync.sql("crm.db", "SELECT * FROM contacts ORDER BY id") == sync.sql(
        "shop.db", "SELECT id, name, lower(email), updated_at FROM customers ORDER BY id"
    )


def test_the_target_may_be_postgresql(tmp_path, postgres_url, monkeypatch):
    monkeypatch.setenv("CRM_URL", postgres_url)
    sync, crm = Copy("sync", tmp_path), sql.Database(postgres_url)
    crm.execute("CREATE TABLE contacts (id int PRIMARY KEY, name text, email text, updated_at timestamp)")
    assert sync.run() == 3
    sync.sql("shop.db", "UPDATE customers SET name = 'Ada', updated_at = '2026-01-06 09:00:00' WHERE id = 1")
    assert sync.run() == 0
    assert crm.one("SELECT count(*) AS n, min(name) AS first FROM contacts") == {"n": 499, "first": "Ada"}
