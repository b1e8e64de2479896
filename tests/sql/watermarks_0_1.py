"""What version 0.1 kept in a job's state after it polled `first_rows`, by database, column and lookback."""

import datetime

STORED = {
    ("sqlite", "id", None): {
        "watermark": 40,
        "ties:watermark": bytes.fromhex("2bba7e7de3dc6e42"),
        "source:watermark": bytes.fromhex("0a73085bbe1a4ed5"),
    },
    ("sqlite", "seen", None): {
        "watermark": "2026-01-31 10:00:00",
        "ties:watermark": bytes.fromhex("5e9ff7a84220f5eebf930f79d37c450a032a1e6849d30c4c2bba7e7de3dc6e42"),
        "source:watermark": bytes.fromhex("26edd4b3559de588"),
    },
    ("sqlite", "seen", "5m"): {
        "watermark": "2026-01-31 10:00:00",
        "ties:watermark": bytes.fromhex(
            "5e9ff7a84220f5ee899646e4bb669662bf930f79d37c450a032a1e6849d30c4c2bba7e7de3dc6e42"
        ),
        "source:watermark": bytes.fromhex("26edd4b3559de588"),
    },
    ("postgres", "id", None): {
        "watermark": 40,
        "ties:watermark": bytes.fromhex("fa50fffaf2dc78df"),
        "source:watermark": bytes.fromhex("cfe99fdef06289d8"),
    },
    ("postgres", "seen", None): {
        "watermark": datetime.datetime(2026, 1, 31, 10, 0),
        "ties:watermark": bytes.fromhex("bd5e45317ed5b9acfa73e2b010c8b44ffa50fffaf2dc78df2bad98f1b0e5a1d9"),
        "source:watermark": bytes.fromhex("d523d11c016fa40b"),
    },
    ("postgres", "seen", "5m"): {
        "watermark": datetime.datetime(2026, 1, 31, 10, 0),
        "ties:watermark": bytes.fromhex(
            "1c1aa7a446b99cddbd5e45317ed5b9acfa73e2b010c8b44ffa50fffaf2dc78df2bad98f1b0e5a1d9"
        ),
        "source:watermark": bytes.fromhex("d523d11c016fa40b"),
    },
    ("mariadb", "id", None): {
        "watermark": 40,
        "ties:watermark": bytes.fromhex("066e98dbe7f7fbf3"),
        "source:watermark": bytes.fromhex("cfe99fdef06289d8"),
    },
    ("mariadb", "seen", None): {
        "watermark": datetime.datetime(2026, 1, 31, 10, 0),
        "ties:watermark": bytes.fromhex("d8322a0a7cc03870537d6efca0247140745e0d90bd765485066e98dbe7f7fbf3"),
        "source:watermark": bytes.fromhex("d523d11c016fa40b"),
    },
    ("mariadb", "seen", "5m"): {
        "watermark": datetime.datetime(2026, 1, 31, 10, 0),
        "ties:watermark": bytes.fromhex(
            "d8322a0a7cc0387092ef263ec39948c7537d6efca0247140745e0d90bd765485066e98dbe7f7fbf3"
        ),
        "source:watermark": bytes.fromhex("d523d11c016fa40b"),
    },
}
