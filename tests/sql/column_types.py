"""Every column type in the manuals of PostgreSQL, MariaDB and SQLite, with a plain value and its edges.

Each entry is the type, the family that picks a column for it in another database, and the values in SQL.
"""


def texts(*values):
    return ["'" + value.replace("'", "''") + "'" for value in values]


#: For each family, its type in PostgreSQL, MariaDB and SQLite.
FAMILIES = {
    "integer": ("bigint", "BIGINT", "INTEGER"),
    "decimal": ("numeric", "DECIMAL(65, 30)", "NUMERIC"),
    "float": ("float8", "DOUBLE", "REAL"),
    "boolean": ("boolean", "BOOLEAN", "BOOLEAN"),
    "text": ("text", "LONGTEXT", "TEXT"),
    "bytes": ("bytea", "LONGBLOB", "BLOB"),
    "date": ("date", "DATE", "DATE"),
    "time": ("time", "TIME(6)", "TIME"),
    "span": ("interval", "TIME(6)", "TEXT"),
    "timestamp": ("timestamp", "DATETIME(6)", "DATETIME"),
    "instant": ("timestamptz", "TIMESTAMP(6) NULL", "DATETIME"),
    "json": ("jsonb", "JSON", "TEXT"),
}
WORDS = texts(
    "plain",
    "",
    " padded ",
    "007",
    "1e5",
    "NULL",
    "None",
    "nan",
    "=1+1",
    "é 漢 🐴",
    'a"b,c',
    "a\tb\nc\r\n",
    "it's",
)
DAYS = texts("2026-01-31", "0001-01-01", "9999-12-31", "2024-02-29")
MOMENTS = texts(
    "2026-01-31 09:30:00", "2026-01-31 09:30:00.000001", "1000-01-01 00:00:00", "9999-12-31 23:59:59.999999"
)
DOCUMENTS = texts(
    '{"a": [1, 2.5, "x", null, true]}',
    *('"123"', '""', "null", "true", "5", "[]", "{}", '[[1], "é\\n"]', '"plain"'),
    *("0.12345678901234567890", '{"n": 12345678901234567890.5}', "1e400", "123456789012345678901234567890"),
)
FLOATS = texts(
    "0.1", "-0", "1.7976931348623157e308", "5e-324", "0.30000000000000004", "1e22", "9007199254740993"
)
SINGLES = texts("0.1", "1.2345678", "16777216", "3.4028234e38", "1.1754944e-38")
BEYOND = texts("infinity", "-infinity")

POSTGRES_SETUP = """
CREATE TYPE mood AS ENUM ('sad', '', '1'); CREATE TYPE pair AS (n int, t text);
CREATE DOMAIN cents AS numeric(12, 2); CREATE DOMAIN price AS cents CHECK (VALUE >= 0);
CREATE DOMAIN days AS date[]"""
POSTGRES = [
    ("smallint", "integer", texts("1", "-32768", "32767", "0")),
    ("integer", "integer", texts("1", "-2147483648", "2147483647")),
    ("bigint", "integer", texts("1", "-9223372036854775808", "9223372036854775807")),
    (
        "numeric",
        "decimal",
        texts("12.30", "NaN", "Infinity", "-Infinity", "1e-40", "1e1001", "0.12345678901234567890", "9" * 40),
    ),
    ("numeric(5, 2)", "decimal", texts("1.50", "-999.99", "0")),
    ("numeric(3, -2)", "decimal", texts("1200", "0")),
    ("real", "float", [*SINGLES, *texts("NaN", "Infinity", "1e-45")]),
    ("double precision", "float", [*FLOATS, *texts("NaN", "-Infinity")]),
    ("money", "text", texts("12.30", "-92233720368547758.08")),
    ("varchar(20)", "text", WORDS),
    ("char(12)", "text", WORDS),
    ("text", "text", [*WORDS, *texts("\\N", "\\.", "\x01\x7f\u2028")]),
    ('"char"', "text", texts("a", "", "\\200")),
    ("name", "text", texts("orders", "", "x" * 63)),
    ("bytea", "bytes", texts("\\x00ff0a5c", "", "abcd")),
    (
        "timestamp",
        "timestamp",
        [*MOMENTS, *BEYOND, *texts("4713-01-01 00:00:00 BC", "294276-12-31 23:59:59")],
    ),
    ("timestamp(0)", "timestamp", MOMENTS[:1]),
    (
        "timestamptz",
        "instant",
        [
            *MOMENTS,
            *BEYOND,
            *texts("2026-10-25 02:30:00+02", "0001-01-01 00:00:00+14", "10000-01-01 00:00:00+00"),
        ],
    ),
    ("date", "date", [*DAYS, *BEYOND, *texts("0044-03-15 BC", "5874897-12-31")]),
    ("time", "time", texts("09:30:00", "00:00:00", "23:59:59.999999", "24:00:00")),
    ("timetz", "text", texts("09:30:00+02", "24:00:00-15:59", "00:00:00.5+05:30:15")),
    (
        "interval",
        "span",
        texts(
            "02:03:04",
            "1 month",
            "1 year -2 days",
            "25 hours",
            "1 day",
            "-1 microsecond",
            "-1 day +1 hour",
            "178000000 years",
            "2147483647 days",
            "2562047788 hours",
            "0",
        ),
    ),
    ("interval year to month", "text", texts("1 year 2 months", "0")),
    ("interval second(1)", "span", texts("1.5 seconds")),
    ("boolean", "boolean", texts("true", "false")),
    ("mood", "text", texts("sad", "", "1")),
    ("point", "text", texts("(1.5,-2)", "(NaN,Infinity)")),
    ("line", "text", texts("{1,-1,0}")),
    ("lseg", "text", texts("[(0,0),(1,1)]")),
    ("box", "text", texts("(1,1),(0,0)")),
    ("path", "text", texts("[(0,0),(1,1)]", "((0,0),(1,1),(2,0))")),
    ("polygon", "text", texts("((0,0),(1,1),(2,0))")),
    ("circle", "text", texts("<(0,0),0.1>")),
    ("cidr", "text", texts("10.0.0.0/8", "::/0", "::ffff:1.2.3.0/120")),
    ("inet", "text", texts("10.0.0.1", "10.0.0.1/8", "::1", "::ffff:1.2.3.4")),
    ("macaddr", "text", texts("08:00:2b:01:02:03")),
    ("macaddr8", "text", texts("08:00:2b:01:02:03:04:05")),
    ("bit(3)", "text", texts("101", "000")),
    ("bit varying(5)", "text", texts("01", "")),
    ("tsvector", "text", texts("a:1 'b c':2A", "")),
    ("tsquery", "text", texts("a & !b", "")),
    ("uuid", "text", texts("a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11", "00000000-0000-0000-0000-000000000000")),
    ("xml", "text", texts("<a b='1'>é</a>", "", "text <b/>")),
    ("json", "json", DOCUMENTS),
    ("jsonb", "json", [*DOCUMENTS, *texts("9" * 5000, "[" * 2000 + "]" * 2000)]),
    ("jsonpath", "text", texts("$.a[*] ? (@ > 1)")),
    ("integer[]", "text", texts("{1,NULL}", "{}", "{{1,2},{3,4}}", "[0:1]={1,2}")),
    ("text[]", "text", texts("{a,b}", '{"","NULL",NULL,"a\\"b\\\\","{,}"}')),
    ("numeric(5, 2)[]", "text", texts("{1.50}", "{NaN}")),
    ("float8[]", "text", texts("{0.1}", "{NaN,Infinity}")),
    ("jsonb[]", "text", texts('{"{\\"a\\": 1}"}', '{"[1]","\\"1\\"","null",NULL}', '{{"1"},{"2"}}')),
    ("interval[]", "text", texts('{"1 mon"}')),
    ("box[]", "text", texts("{(1,1),(0,0);(2,2),(1,1)}")),
    ("mood[]", "text", texts('{sad,""}')),
    ("days", "text", texts("{2026-01-31}", "{infinity}")),
    ("price", "decimal", texts("1.50")),
    ("pair", "text", texts("(1,a)", "(,)", '(1,"")')),
    ("int4range", "text", texts("[1,3)", "empty", "(,)")),
    ("int8range", "text", texts("[1,9223372036854775807)")),
    ("numrange", "text", texts("(1.5,2.50]", "[0,Infinity]")),
    ("tsrange", "text", texts("[2026-01-31 09:30,2026-02-01)", "[2026-01-31,infinity]")),
    ("tstzrange", "text", texts("[2026-01-31 09:30+02,)", "[-infinity,2026-01-31)")),
    ("daterange", "text", texts("[2026-01-31,2026-02-02)", "[0044-03-15 BC,infinity)")),
    *((f"{each}multirange", "text", texts("{[1,3),[5,7)}", "{}")) for each in ("int4", "int8", "num")),
    *(
        (f"{each}multirange", "text", texts("{[2026-01-31,2026-02-02)}", "{[2026-01-31,infinity)}"))
        for each in ("ts", "tstz", "date")
    ),
    ("oid", "integer", texts("1", "4294967295")),
    ("regclass", "text", texts("pg_class")),
    ("regcollation", "text", texts('"C"')),
    ("regconfig", "text", texts("english")),
    ("regdictionary", "text", texts("simple")),
    ("regnamespace", "text", texts("pg_catalog")),
    ("regoper", "text", texts("||/")),
    ("regoperator", "text", texts("+(integer,integer)")),
    ("regproc", "text", texts("now")),
    ("regprocedure", "text", texts("sum(integer)")),
    ("regrole", "text", texts("pg_monitor")),
    ("regtype", "text", texts("integer")),
    *((each, "text", texts("7")) for each in ("xid", "xid8", "cid")),
    ("tid", "text", texts("(1,2)")),
    ("pg_lsn", "text", texts("16/B374D848")),
    *((each, "text", texts("10:20:10,14,15")) for each in ("pg_snapshot", "txid_snapshot")),
]

SHAPES = {
    "POINT": "POINT(1.5 -2)",
    "LINESTRING": "LINESTRING(0 0,1 1)",
    "POLYGON": "POLYGON((0 0,1 1,2 0,0 0))",
    "MULTIPOINT": "MULTIPOINT(0 0,1 1)",
    "MULTILINESTRING": "MULTILINESTRING((0 0,1 1))",
    "MULTIPOLYGON": "MULTIPOLYGON(((0 0,1 1,2 0,0 0)))",
    "GEOMETRYCOLLECTION": "GEOMETRYCOLLECTION(POINT(1 1))",
    "GEOMETRY": "POINT(0 0)",
}
BYTES = ["x'00ff0a5c'", "x''", "x'61626364'"]
MARIADB = [
    *(
        (
            f"{name}{' UNSIGNED' * unsigned}",
            "integer",
            texts("1", "0", str(2 ** (bits - 1 + unsigned) - 1), str(0 if unsigned else -(2 ** (bits - 1)))),
        )
        for name, bits in {"TINYINT": 8, "SMALLINT": 16, "MEDIUMINT": 24, "INT": 32, "BIGINT": 64}.items()
        for unsigned in (0, 1)
    ),
    ("INT(5) ZEROFILL", "integer", texts("7")),
    ("BOOLEAN", "boolean", texts("1", "0", "2")),
    ("DECIMAL(65, 30)", "decimal", texts("12.3", "9" * 35 + "." + "9" * 30, "-0." + "0" * 29 + "1")),
    ("DECIMAL(5, 2)", "decimal", texts("1.5", "-999.99")),
    ("FLOAT", "float", SINGLES),
    ("FLOAT(7, 2)", "float", texts("1.5", "12345.67")),
    ("DOUBLE", "float", FLOATS),
    ("BIT(1)", "bytes", ["b'1'", "b'0'"]),
    ("BIT(64)", "bytes", ["b'101'", "x'ffffffffffffffff'", "x'3130'"]),
    *((each, "text", WORDS) for each in ("CHAR(12)", "VARCHAR(20)", "TINYTEXT", "TEXT", "MEDIUMTEXT")),
    ("LONGTEXT", "text", [*WORDS, "'a\\0b'", "'\\\\N'"]),
    ("VARCHAR(9) CHARACTER SET latin1", "text", texts("é€")),
    ("VARCHAR(9) CHARACTER SET utf8mb3", "text", texts("漢")),
    ("BINARY(4)", "bytes", BYTES),
    *((each, "bytes", BYTES) for each in ("VARBINARY(9)", "TINYBLOB", "BLOB", "MEDIUMBLOB", "LONGBLOB")),
    ("ENUM('a', '2', '1', '')", "text", texts("a", "1", "2", "")),
    ("SET('a', 'b', '1')", "text", texts("a,b", "", "1")),
    ("JSON", "json", [each.replace("\\", "\\\\") for each in DOCUMENTS]),
    ("UUID", "text", texts("a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11")),
    ("INET4", "text", texts("10.0.0.1")),
    ("INET6", "text", texts("2001:db8::1", "::ffff:1.2.3.4")),
    ("DATE", "date", [*DAYS, *texts("0000-00-00", "2026-01-00")]),
    ("TIME(6)", "span", texts("09:30:00", "-838:59:59.999999", "838:59:59", "-00:00:00.000001", "24:00:00")),
    ("TIME", "time", texts("09:30:00", "25:00:00", "-01:00:00")),
    ("DATETIME(6)", "timestamp", [*MOMENTS, *texts("0000-00-00 00:00:00")]),
    ("DATETIME", "timestamp", MOMENTS[:1]),
    ("TIMESTAMP(6) NULL", "instant", [*MOMENTS[:2], *texts("1970-01-01 00:00:01", "2038-01-19 03:14:07")]),
    ("YEAR", "integer", ["2026", "1901", "2155", "0"]),
    *((name, "bytes", [f"ST_GeomFromText('{shape}', 4326)"]) for name, shape in SHAPES.items()),
]

WHOLE = ["1", "-9223372036854775808", "9223372036854775807"]
REAL = ["0.1", "1.7976931348623157e308", "5e-324", "9e999", "0.30000000000000004"]
NOT_UTF8 = "CAST(x'61ff' AS TEXT)"
SQLITE = [
    *(
        (each, "integer", [*WHOLE, "1.5", "'n/a'"])
        for each in (
            "INT",
            "INTEGER",
            "TINYINT",
            "SMALLINT",
            "MEDIUMINT",
            "BIGINT",
            "UNSIGNED BIG INT",
            "INT2",
            "INT8",
        )
    ),
    *(
        (each, "text", WORDS)
        for each in (
            "CHARACTER(20)",
            "VARCHAR(255)",
            "VARYING CHARACTER(255)",
            "NCHAR(55)",
            "NATIVE CHARACTER(70)",
            "NVARCHAR(100)",
            "CLOB",
        )
    ),
    ("TEXT", "text", [*WORDS, "'a' || char(0) || 'b'", NOT_UTF8, "x'00ff'"]),
    ("BLOB", "bytes", [*BYTES, "'text'", "7"]),
    *((each, "float", REAL) for each in ("REAL", "DOUBLE", "DOUBLE PRECISION", "FLOAT")),
    *((each, "decimal", ["12.3", *WHOLE, *REAL]) for each in ("NUMERIC", "DECIMAL(10, 5)")),
    ("BOOLEAN", "boolean", ["1", "0", "2"]),
    ("DATE", "date", [*DAYS, "'31/01/2026'", "2461071.5", "'2026-01-31 09:30:00'"]),
    ("DATETIME", "timestamp", [*MOMENTS, "1769851800"]),
    *((each, "text", ["'plain'", "''", "'007'", "x'00ff'", "7", "0.1"]) for each in ("", "ANY")),
]

TYPES = {"postgres": POSTGRES, "mariadb": MARIADB, "sqlite": SQLITE}
