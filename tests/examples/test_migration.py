from tests.examples.copies import Copy


def test_a_migration_that_stops_is_mended_and_moves_each_account_once(tmp_path):
    migration = Copy("migration", tmp_path)
    assert migration.run() == 1
    assert migration.result().pending_records > 0

    migration.edit("job.py", '"C": "closed"', '"C": "closed", "F": "frozen"')
    assert migration.hinny("resume", "last") == 3
    assert migration.hinny("retry", "last") == 3
    assert migration.result().failed_records == 1

    migration.hinny("failures", "last", "--output", "bad.csv")
    migration.edit("bad.csv", ",see note,", ",347.25,")
    assert migration.hinny("retry", "last", "--with", "bad.csv") == 0
    moved = migration.sql("new.db", "SELECT number, cents FROM accounts ORDER BY number")
    assert moved == [(number, number * 100 + 25) for number in range(1, 5001)]
    assert migration.sql("new.db", "SELECT count(*) FROM accounts WHERE state = 'frozen'") == [(60,)]
