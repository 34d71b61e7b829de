"""Values from real ODBC drivers, whose servers are not in UTC, and what is said when ODBC is missing."""

import os
import sqlite3
from contextlib import closing

import pytest

from tests.support.commands import retick
from tests.support.esp import tool
from tests.support.mariadb import mariadb_server
from tests.support.needs import odbc
from tests.support.postgres import postgres_server


@pytest.fixture(scope="module")
def postgres():
    odbc("PostgreSQL Unicode")
    with postgres_server() as server:
        yield server.source()


@pytest.fixture
def read(tmp_path, monkeypatch):
    """The values of a query's one column as text, given its q type, then "rejected" if any was."""
    monkeypatch.chdir(tmp_path)

    def values(source, query, qtype):
        (tmp_path / "t.q").write_text(f"t:([]x:{f'`{qtype}$()' if qtype else '()'})")
        flags = "--schema", "t.q", "-s", "t", "--replace"
        messages = tool("convert", f"odbc:{source}:query:{query}", "t.csv", *flags, expect=None)
        lines = (tmp_path / "t.csv").read_text().splitlines()
        return [line.removeprefix("t,p,") for line in lines] + ["rejected"] * ("does not fit" in messages)

    return values


@pytest.mark.parametrize(
    ("expression", "qtype", "expected"),
    [
        ("timestamp '2024-01-02 09:30:00.123456'", "timestamp", "2024-01-02T09:30:00.123456000"),
        ("timestamptz '2024-01-02 14:30:00.5+00'", "timestamp", "2024-01-02T14:30:00.500000000"),
        ("timestamptz 'infinity'", "timestamp", "0W"),
        ("date '2024-01-02'", "date", "2024-01-02"),
        ("date '-infinity'", "date", "-0W"),
        ("date '0044-03-15 BC'", "date", "rejected"),
        ("date '12024-01-02'", "date", "rejected"),
        ("time '24:00'", "timespan", "1D00:00:00.000000000"),
        ("interval '-26:00:00.5'", "timespan", "-1D02:00:00.500000000"),
        ("0.1::float8 + 0.2", "float", "0.30000000000000004"),
        ("true", "boolean", "true"),
        ("'é😀'::text", "", "é😀"),
        ("'IBM'::char(6)", "symbol", "IBM"),
        ("9007199254740993::numeric", "long", "9007199254740993"),
        ("0::numeric(18,10)", "long", "0"),
        ("null::bigint", "long", ""),
    ],
)
def test_postgresqls_values_come_exactly_or_are_rejected(postgres, read, expression, qtype, expected):
    assert read(postgres, f"select {expression} x;", qtype) == [expected]


def test_postgresql_keeps_a_querys_order_and_runs_a_statement_that_is_no_subquery_in_utc(postgres, read):
    ordered = "select date '2024-01-02' + n x from generate_series(0, 1) n order by n desc -- newest first"
    assert read(postgres, ordered, "date") == ["2024-01-03", "2024-01-02"]
    assert read(postgres, "show timezone", "symbol") == ["UTC"]


def test_mariadbs_values_come_exactly(read):
    cases = [
        ("TIMESTAMP(6)", "'2024-01-02 09:30:00.5'", "timestamp", "2024-01-02T14:30:00.500000000"),
        ("DATETIME(6)", "'2024-01-02 09:30:00.123456'", "timestamp", "2024-01-02T09:30:00.123456000"),
        ("TIME(6)", "'09:30:00.123456'", "timespan", "0D09:30:00.123456000"),
        ("TIME(6)", "'-26:30:00.5'", "timespan", "-1D02:30:00.500000000"),
        ("TIME", "NULL", "timespan", ""),
        ("DOUBLE", "0.1e0 + 0.2e0", "float", "0.30000000000000004"),
        ("BLOB", "'abc'", "", "abc"),
        ("TEXT CHARACTER SET utf8mb4", "'é😀'", "", "é😀"),
    ]
    with mariadb_server() as server, closing(server.connect(database := server.new_database())) as session:
        for column, value, qtype, expected in cases:
            session.execute(f"CREATE OR REPLACE TABLE t (x {column})")
            session.execute(f"INSERT INTO t VALUES ({value})")
            assert read(server.source(database), "select x from t", qtype) == [expected], column


@pytest.mark.parametrize(
    ("column", "value", "qtype", "expected"),
    [
        ("integer", 2**60 + 1, "long", str(2**60 + 1)),
        ("integer", 2.75, "long", "rejected"),
        ("integer", 31, "byte", "0x1f"),
        ("numeric", 2**53 + 1, "long", str(2**53 + 1)),
        ("double", "none at all", "float", "rejected"),
        ("timestamp", "2024-01-02 09:30:00.123456789", "timestamp", "2024-01-02T09:30:00.123456789"),
        ("time", "09:30:00.5", "time", "09:30:00.500"),
    ],
)
def test_sqlites_values_come_as_stored_whatever_their_column_says(read, column, value, qtype, expected):
    odbc("SQLite3")
    with closing(sqlite3.connect("t.db")) as database, database:
        database.execute(f"create table t (x {column})")
        database.execute("insert into t values (?)", [value])
    assert read("Driver=SQLite3;Database=t.db", "select x from t", qtype) == [expected]


@pytest.mark.parametrize("source", ["nowhere", "Driver=Nothing"])
def test_a_missing_data_source_or_driver_is_told_with_those_that_there_are(tmp_path, source):
    odbc("SQLite3")
    (tmp_path / "t.q").write_text("t:([]x:`long$())")
    message = tool(
        "convert", f"odbc:{source}:query:select 1", "--schema", tmp_path / "t.q", "-s", "t", expect=2
    )
    assert "Install the driver" in message
    assert "SQLite3" in message


@pytest.mark.parametrize(
    "command", [("convert", "odbc:x:query:select 1", "--schema", "t.q"), ("iqloader", "-f", "a.xml", "-R")]
)
def test_without_libodbc_the_remedy_is_the_systems_package(tmp_path, command):
    (tmp_path / "libodbc.so.2").touch()
    (tmp_path / "t.q").write_text("t:([]x:`long$())")
    (tmp_path / "a.xml").write_text(
        '<PlatformArchive><ODBC dsn="x"/><Streams><Stream name="t"/></Streams></PlatformArchive>'
    )
    done = retick(*command, expect=1, cwd=tmp_path, env=os.environ | {"LD_LIBRARY_PATH": str(tmp_path)})
    assert "apt-get install unixodbc" in done.stderr
    assert "pip install" not in done.stderr
