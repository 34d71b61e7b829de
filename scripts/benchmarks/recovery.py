"""`retick recover`, whole process and final sync, beside DuckDB's sort, a durable copy and PyKX's decoder."""

from __future__ import annotations

import os
import struct
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from retick.demo.market import SCHEMA, Market, log_records
from scripts.benchmarks.harness import RETICK, Bench, Usage
from tickcore.log.records import HEADER
from tickcore.q.qtypes import QType
from tickcore.q.schema import TableSchema
from tickcore.q.values import Nested, Table, Vector, offsets_of
from tickcore.system.fs import DISK
from tickcore.text.schema_file import format_schema

_PIECE_ROWS = 500_000
_HOUR_NS = 3600 * 10**9
_DUCKDB_SORT = """
import duckdb, sys
duckdb.sql(f"COPY (SELECT * FROM '{sys.argv[1]}' ORDER BY sym, time) TO '{sys.argv[2]}' (FORMAT parquet)")
"""


def quotes(row_count: int, sym_count: int = 5000) -> Iterator[Table]:
    market = Market(sym_count)
    for piece, start in enumerate(range(0, row_count, _PIECE_ROWS)):
        yield market.quotes(min(_PIECE_ROWS, row_count - start), piece * _HOUR_NS, (piece + 1) * _HOUR_NS)


def _with_text(table: Table) -> Table:
    dice = np.random.default_rng(0)
    offsets = offsets_of(dice.integers(0, 25, len(table)))
    letters = Vector(QType.CHAR, dice.integers(ord("a"), ord("z") + 1, offsets[-1], np.uint8))
    return Table({**table.columns, "note": Nested(offsets, letters)})


class _Case:
    """One day's log, its schema and the HDB that it is recovered into."""

    def __init__(self, bench: Bench, schema: TableSchema = SCHEMA["quote"]) -> None:
        self.bench = bench
        self.log = bench.folder / "sym2024.01.02"
        self.log.write_bytes(HEADER)
        self.schema = bench.folder / "sym.q"
        self.schema.write_text(format_schema({"quote": schema}))

    def append(self, records: bytes) -> None:
        with self.log.open("ab") as file:
            file.write(records)

    def recover(self) -> Usage:
        hdb = self.bench.folder / "hdb"
        return _best(self.bench, [RETICK, "recover", self.log, "--hdb", hdb, "--schema", self.schema], hdb)


def _best(bench: Bench, command: list[object], output: Path) -> Usage:
    """The quickest of three runs, each with no output there before it and nothing waiting to be written."""
    usages = []
    for _ in range(3):
        os.sync()
        usages.append(bench.command(command))
        DISK.remove(output)
    return min(usages, key=lambda usage: usage.wall_s)


def _duckdb_sort_s(bench: Bench, tables: list[Table]) -> float:
    import pyarrow.parquet as parquet

    from tickcore.arrow.outgoing import to_arrow

    source, target = bench.folder / "quotes.parquet", bench.folder / "sorted.parquet"
    with parquet.ParquetWriter(source, to_arrow(tables[0]).schema) as writer:
        for table in tables:
            writer.write_table(to_arrow(table), row_group_size=122_880)
    seconds = _best(bench, [sys.executable, "-c", _DUCKDB_SORT, source, target], target).wall_s
    source.unlink()
    return seconds


def _durable_copy_s(bench: Bench, log: Path) -> float:
    copy = bench.folder / "copy"
    return _best(bench, ["dd", f"if={log}", f"of={copy}", "bs=1M", "conv=fsync"], copy).wall_s


def _pykx_row_s(table: Table, rows_per_record: int) -> float:
    """Seconds a row for PyKX to deserialize records that are already in memory and split apart."""
    import pykx

    starts = range(0, min(len(table), 5000 * rows_per_record), rows_per_record)
    pieces = [table.take(slice(start, start + rows_per_record)) for start in starts]
    bodies = [log_records("quote", piece, rows_per_record) for piece in pieces]
    messages = [struct.pack("<4bi", 1, 0, 0, 0, 8 + len(body)) + body for body in bodies]
    started = time.perf_counter()
    for message in messages:
        pykx.deserialize(message)
    return (time.perf_counter() - started) / sum(map(len, pieces))


def _against_peers(bench: Bench) -> None:
    row_count = bench.scaled(20_000_000)
    tables = list(quotes(row_count))
    duckdb_s = _duckdb_sort_s(bench, tables)
    bench.figure(f"DuckDB sorts {row_count:,} quotes, Parquet to Parquet", duckdb_s, "s")
    for rows_per_record in (1, 100):
        case = _Case(bench)
        for table in tables:
            case.append(log_records("quote", table, rows_per_record))
        usage, label = case.recover(), f"{rows_per_record}-row records:"
        bench.figure(f"{label} recover {case.log.stat().st_size / 1e6:,.0f} MB of log", usage.wall_s, "s")
        bench.target(f"{label} time / DuckDB's", usage.wall_s / duckdb_s, at_most=1 / 3)
        copy_s = _durable_copy_s(bench, case.log)
        bench.target(f"{label} time / dd conv=fsync of the log", usage.wall_s / copy_s, at_most=1.5)
        pykx_s = _pykx_row_s(tables[0], rows_per_record) * row_count
        bench.figure(f"{label} time / PyKX deserializing (scaled from 5,000 records)", usage.wall_s / pykx_s)
        bench.target(f"{label} peak memory, MB", usage.peak_mb, at_most=300)


def _growth(bench: Bench) -> None:
    """The long log is the short one ten times over."""
    row_count = bench.scaled(5_000_000)
    records = b"".join(log_records("quote", table, 100) for table in quotes(row_count))
    case = _Case(bench)
    case.append(records)
    small = case.recover()
    for _ in range(9):
        case.append(records)
    large = case.recover()
    bench.figure(f"recover {10 * row_count:,} rows", large.wall_s, "s")
    bench.target("ten times the rows: growth in time", large.wall_s / small.wall_s, at_most=12)
    bench.target("ten times the rows: growth in peak memory", large.peak_mb / small.peak_mb, at_most=1.25)


def _report(bench: Bench, label: str, tables: Iterator[Table]) -> None:
    first = next(tables)
    case = _Case(bench, TableSchema.of("quote", first))
    case.append(log_records("quote", first, 100))
    for table in tables:
        case.append(log_records("quote", table, 100))
    usage = case.recover()
    bench.figure(f"{label}: time", usage.wall_s, "s")
    bench.figure(f"{label}: peak memory", usage.peak_mb, "MB")


def run(bench: Bench) -> None:
    _against_peers(bench)
    _growth(bench)
    row_count = bench.scaled(20_000_000)
    _report(bench, f"{row_count:,} rows with a string column", map(_with_text, quotes(row_count)))
    _report(bench, f"{row_count:,} rows over 500,000 syms", quotes(row_count, 500_000))
    help_s = min(bench.command([RETICK, "--help"]).wall_s for _ in range(5))
    bench.target("retick --help, seconds", help_s, at_most=0.2)
