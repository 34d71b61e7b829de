"""esp_iqloader from a real tickerplant's log, beside each database's own load of one ready file.

Both sides are whole processes, and end with a durable commit.
"""

import sys
from dataclasses import replace
from pathlib import Path

from retick.demo.market import SCHEMA, Market
from scripts.benchmarks.harness import RETICK, Bench
from tests.support.postgres import postgres_programs, postgres_server
from tests.support.tickerplant import RunningTickerplant, tickerplant_process
from tests.support.warehouse import Warehouse, duckdb_warehouse, postgres_warehouse
from tickcore.q.qtypes import DAY_NS
from tickcore.text.schema_file import format_schema
from tickesp.iqloader.cells import LineFormatter
from tickesp.iqloader.layout import Abilities, fields_of
from tickesp.iqloader.lines import Delimiters
from tickesp.iqloader.targets.duck import DuckDB
from tickesp.iqloader.targets.postgres import PostgreSQL

QUOTE = SCHEMA["quote"]
BOOK = replace(
    QUOTE, name="book", columns=(QUOTE.columns[1], QUOTE.columns[0], *QUOTE.columns[2:]), key_count=1
)
_STEP_ROWS = 50_000

_DUCKDB_COPY = """
import sys, duckdb
with duckdb.connect(sys.argv[1]) as connection:
    connection.execute(f"COPY ready FROM '{sys.argv[2]}' (DELIMITER '|', HEADER false, AUTO_DETECT false)")
"""
_POSTGRES_COPY = """
import sys, psycopg
with psycopg.connect(sys.argv[1]) as connection, open(sys.argv[2], "rb") as file:
    with connection.cursor().copy("COPY ready FROM STDIN (FORMAT csv, DELIMITER '|')") as copy:
        while data := file.read(1 << 17):
            copy.write(data)
"""


def _publish(tp: RunningTickerplant, stream: str, row_count: int, ready: dict[Path, Abilities]) -> None:
    market, start_ns = Market(5000), 8767 * DAY_NS
    for first in range(0, row_count, _STEP_ROWS):
        count = min(_STEP_ROWS, row_count - first)
        rows = market.quotes(count, start_ns + first * 10**6, start_ns + (first + count) * 10**6)
        tp.publish(rows, stream)
        for path, abilities in ready.items():
            formatter = LineFormatter(abilities, Delimiters("|"), None)
            with path.open("ab") as file:
                file.write(formatter.lines(rows, fields_of(QUOTE, abilities, False, True))[0].data)


def _archive_s(bench: Bench, tp: RunningTickerplant, warehouse: Warehouse, stream: str) -> float:
    return bench.command([RETICK, "iqloader", "-f", warehouse.configure(stream), "-p", tp.port]).wall_s


def _measure(
    bench: Bench, name: str, tp: RunningTickerplant, warehouse: Warehouse, copy: list[object]
) -> None:
    ours_s = _archive_s(bench, tp, warehouse, "quote")
    warehouse.query("CREATE TABLE ready AS SELECT * FROM quote WHERE false")
    theirs_s = bench.command([sys.executable, "-c", *copy]).wall_s
    ours, theirs = (
        warehouse.query(f"SELECT COUNT(*), SUM(bsize) FROM {table}") for table in ("quote", "ready")
    )
    assert ours == theirs
    bench.figure(f"{name}: its own load of a ready file", theirs[0][0] / theirs_s, "rows/s")
    bench.figure(f"{name}: archiving inserts", ours[0][0] / ours_s, "rows/s")
    bench.target(f"{name}: archiving, as a share of its own load's rate", theirs_s / ours_s, at_least=0.5)
    change_count = bench.scaled(1_000_000)
    _archive_s(bench, tp, warehouse, "book")
    _publish(tp, "book", change_count, {})
    window_s = _archive_s(bench, tp, warehouse, "book")
    bench.figure(f"{name}: upserts to a window of 5,000 keys", change_count / window_s, "changes/s")


def run(bench: Bench) -> None:
    duck_file, postgres_file = bench.folder / "duck.csv", bench.folder / "postgres.csv"
    with tickerplant_process(bench.folder / "tp", format_schema({"quote": QUOTE, "book": BOOK})) as tp:
        ready = {duck_file: DuckDB.abilities, postgres_file: PostgreSQL.abilities}
        _publish(tp, "quote", bench.scaled(10_000_000), ready)
        copy = [_DUCKDB_COPY, bench.folder / "archive.duckdb", duck_file]
        _measure(bench, "DuckDB", tp, duckdb_warehouse(bench.folder), copy)
        if not postgres_programs():
            print("  PostgreSQL is not installed, and was left out.")
            return
        with postgres_server(durable=True) as server:
            copy = [_POSTGRES_COPY, server.dsn("d1"), postgres_file]
            _measure(bench, "PostgreSQL", tp, postgres_warehouse(bench.folder, server), copy)
