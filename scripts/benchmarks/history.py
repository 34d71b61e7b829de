"""Recovery as the market grows: order ids as symbols, long strings, and months of hourly logs."""

from __future__ import annotations

import datetime
import sys
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from retick.demo.market import log_records
from scripts.benchmarks.harness import RETICK, Bench, Usage
from tickcore.log.names import daily_name, interval_name
from tickcore.log.records import HEADER, update_record
from tickcore.log.write.writer import LogWriter
from tickcore.q.qtypes import QType
from tickcore.q.schema import TableSchema
from tickcore.q.values import Nested, Symbols, Table, Vector, offsets_of
from tickcore.system.fs import DISK
from tickcore.text.schema_file import format_schema

_FIRST_DAY = datetime.date(2024, 1, 2)
_PIECE_ROWS = 1000
_IDLE_POLLS = 45
_WATCH = """
import sys, time
from pathlib import Path
from logrecovery.parameters import RecoveryParameters
from logrecovery.service.watcher import Watcher
site, mode, polls = Path(sys.argv[1]), sys.argv[2], int(sys.argv[3])
more = {"intraday_directory": site / "idb"} if mode == "intraday" else {}
watcher = Watcher(RecoveryParameters.build(
    log_directory=site / "logs", hdb_directory=site / mode, mode=mode, **more
))
watcher.poll()
watcher.poll()
assert not watcher.status()["problems"]
started = time.process_time()
for _ in range(polls):
    watcher.poll()
(site / "idle_s").write_text(str((time.process_time() - started) / polls))
"""


def _rows(start: int, row_count: int) -> dict[str, Vector | Symbols]:
    numbers = np.arange(start, start + row_count)
    return {
        "time": Vector(QType.TIMESPAN, numbers),
        "sym": Symbols((numbers % 50).astype(np.int32), [b"S%d" % number for number in range(50)]),
    }


def _orders(row_count: int, column: str) -> Iterable[Table]:
    for start in range(0, row_count, _PIECE_ROWS):
        ids = [b"O%08x" % (number * 2654435761 % 2**32) for number in range(start, start + _PIECE_ROWS)]
        yield Table(_rows(start, _PIECE_ROWS) | {column: Symbols(np.arange(_PIECE_ROWS, dtype="i4"), ids)})


def _news(row_count: int) -> Iterable[Table]:
    text = Nested(offsets_of([10_000] * 100), Vector(QType.CHAR, np.full(1_000_000, ord("x"), np.uint8)))
    return (Table({**_rows(start, 100), "text": text}) for start in range(0, row_count, 100))


def _recover(bench: Bench, tables: Iterable[Table], series_count: int = 1) -> Usage:
    site = bench.folder / "day"
    (site / "logs").mkdir(parents=True)
    for number, table in enumerate(tables):
        with (site / "logs" / daily_name("ab"[number % series_count], _FIRST_DAY)).open("ab") as file:
            file.write((b"" if file.tell() else HEADER) + log_records("t", table, len(table)))
    (site / "sym.q").write_text(format_schema({"t": TableSchema.of("t", table)}))
    usage = bench.command(
        [RETICK, "recover", site / "logs", "--hdb", site / "hdb", "--schema", site / "sym.q"]
    )
    DISK.remove(site)
    return usage


def order_ids(bench: Bench) -> None:
    count = bench.scaled(200_000)
    for column in ("id", "sym"):
        small, large = (_recover(bench, _orders(size, column)) for size in (count, 10 * count))
        label = f"{10 * count:,} order ids in the {column} column:"
        bench.figure(f"{label} CPU", large.cpu_s, "s")
        bench.target(f"{label} CPU / that of a tenth", large.cpu_s / small.cpu_s, at_most=12)
        bench.target(f"{label} peak memory, MB", large.peak_mb, at_most=400)


def long_strings(bench: Bench) -> None:
    count = bench.scaled(10_000)
    for series_count in (1, 2):
        small, large = (_recover(bench, _news(size), series_count) for size in (count, 10 * count))
        label = f"{10 * count:,} 10 KB strings in {series_count} series of logs:"
        bench.figure(f"{label} peak memory", large.peak_mb, "MB")
        bench.target(f"{label} that / a tenth's", large.peak_mb / small.peak_mb, at_most=1.25)


def _hourly_logs(folder: Path, day_count: int) -> None:
    folder.mkdir(parents=True)
    rows, ends = Table(_rows(0, 100)), {"t": 0}
    schema = {"t": TableSchema.of("t", rows)}
    for day in (_FIRST_DAY + datetime.timedelta(number) for number in range(day_count)):
        for hour in range(24):
            writer = LogWriter(folder / interval_name("sym", day, hour), schema, starts=ends)
            writer.append(update_record("t", rows), 1, {"t": len(rows)})
            ends = dict(writer.ends)
            writer.seal()
        LogWriter(folder / daily_name("sym", day), {}).seal()


def catching_up(bench: Bench) -> None:
    day_counts = bench.scaled(12), 10 * bench.scaled(12)
    sites = [bench.folder / f"days{day_count}" for day_count in day_counts]
    for site, day_count in zip(sites, day_counts, strict=True):
        _hourly_logs(site / "logs", day_count)
    for mode in ("eod", "intraday"):
        small, large = (bench.command([sys.executable, "-c", _WATCH, x, mode, _IDLE_POLLS]) for x in sites)
        idle_s = [float((site / "idle_s").read_text()) for site in sites]
        small_s, large_s = (x.cpu_s - _IDLE_POLLS * s for x, s in zip((small, large), idle_s, strict=True))
        label = f"{mode} watcher, {day_counts[1]} days of hourly logs:"
        bench.figure(f"{label} CPU to catch up", large_s, "s")
        bench.target(f"{label} that / a tenth's", large_s / small_s, at_most=12)
        bench.target(f"{label} peak memory / a tenth's", large.peak_mb / small.peak_mb, at_most=1.25)
        bench.figure(f"{label} CPU of an idle poll", 1000 * idle_s[1], "ms")
        bench.target(f"{label} that / a tenth's", idle_s[1] / idle_s[0], at_most=1.5)
    for site in sites:
        DISK.remove(site)


def run(bench: Bench) -> None:
    order_ids(bench)
    long_strings(bench)
    catching_up(bench)
