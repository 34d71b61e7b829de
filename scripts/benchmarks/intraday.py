"""Intraday mode's commits and its end-of-day join, beside EOD mode on the same logs."""

from __future__ import annotations

import datetime
import os
import shutil
import sys
from pathlib import Path

import numpy as np

from retick.demo.market import Market, log_records
from scripts.benchmarks.harness import RETICK, Bench, Usage
from tickcore.log.names import daily_name, interval_name
from tickcore.log.write.writer import LogWriter
from tickcore.q.columns import column_of
from tickcore.q.schema import TableSchema
from tickcore.q.values import Symbols, Table, string

_DAY = datetime.date(2024, 1, 2)
_STEPS = """
import resource, sys
from logrecovery.eod.recovery import Recovery
from logrecovery.intraday.steps import Intraday
from logrecovery.parameters import RecoveryParameters
resource.setrlimit(resource.RLIMIT_NOFILE, (1024, 1024))
logs, intraday, hdb, stage = sys.argv[1:]
folders = {"log_directory": logs, "intraday_directory": intraday, "hdb_directory": hdb}
reports = list(iter(Intraday(Recovery(RecoveryParameters.build(mode="intraday", **folders))).step, None))
assert {(report.days[0].stage, report.exit_code) for report in reports} == {(stage, 0)}, reports
"""


def _write_hours(folder: Path, hour: Table, hour_count: int) -> None:
    """Every hour holds the same quotes, in 100-row records."""
    batches = [hour.take(slice(start, start + 100)) for start in range(0, len(hour), 100)]
    records = [(log_records("quote", batch, 100), {"quote": len(batch)}) for batch in batches]
    for number in range(hour_count):
        path = folder / interval_name("sym", _DAY, number)
        writer = LogWriter(
            path, {"quote": TableSchema.of("quote", hour)}, starts={"quote": number * len(hour)}
        )
        for record, row_counts in records:
            writer.append(record, 1, row_counts)
        writer.seal()


def _day(bench: Bench, label: str, hour: Table, hour_count: int) -> tuple[Usage, Usage, Usage]:
    """The commits, the join, and EOD mode. The last two are each the better of two runs."""
    folder = bench.folder / "day"
    logs, hdb = folder / "logs", folder / "hdb"
    logs.mkdir(parents=True)
    _write_hours(logs, hour, hour_count)
    steps = [sys.executable, "-c", _STEPS, logs, folder / "intraday", hdb]
    commits = bench.command([*steps, "intraday"])
    bench.target(f"{label}: files and folders", len(list((folder / "intraday").rglob("*"))), at_most=25_000)
    LogWriter(logs / daily_name("sym", _DAY), {}).seal()

    def saving(command: list[object]) -> Usage:
        os.sync()
        usage = bench.command(command)
        shutil.rmtree(hdb)
        return usage

    rounds = [(saving([*steps, "join"]), saving([RETICK, "recover", logs, "--hdb", hdb])) for _ in range(2)]
    join, eod = (min(usages, key=lambda usage: usage.wall_s) for usages in zip(*rounds, strict=True))
    shutil.rmtree(folder)
    label = f"{label}, {hour_count} logs of {len(hour):,} rows:"
    bench.figure(f"{label} commit, each", commits.wall_s / hour_count, "s")
    bench.figure(f"{label} join", join.wall_s, "s")
    bench.figure(f"{label} EOD mode", eod.wall_s, "s")
    return commits, join, eod


def _hour(bench: Bench, sym_count: int) -> Table:
    return Market(sym_count).quotes(bench.scaled(50_000_000) // 24, 0, 3600 * 10**9)


def _with_one_busy_sym(table: Table) -> Table:
    syms = table["sym"]
    assert isinstance(syms, Symbols)
    is_moved = np.random.default_rng(0).random(len(table)) < 0.89
    return Table({**table.columns, "sym": Symbols(np.where(is_moved, 0, syms.codes), syms.names)})


def run(bench: Bench) -> None:
    hour = _hour(bench, 5000)
    commits, join, eod = _day(bench, "5,000 syms", hour, 24)
    bench.target("peak memory with 1,024 open files, MB", max(commits.peak_mb, join.peak_mb), at_most=400)
    bench.target("join time / EOD mode's", join.wall_s / eod.wall_s, at_most=1)
    commits, join, _ = _day(bench, "90% in one sym", _with_one_busy_sym(hour), 24)
    bench.figure("90% in one sym: peak memory", max(commits.peak_mb, join.peak_mb), "MB")
    for sym_count in (100_000, 1_000_000):
        many_syms(bench, bench.scaled(sym_count))
    long_strings(bench)


def many_syms(bench: Bench, sym_count: int, hour_count: int = 8) -> None:
    label, hour = f"{sym_count:,} syms", _hour(bench, 100)
    codes = np.random.default_rng(0).permutation(len(hour)) % sym_count
    hour = Table({**hour.columns, "sym": Symbols(codes, [b"O%07d" % number for number in range(sym_count)])})
    commits, join, eod = _day(bench, label, hour, hour_count)
    logs = bench.folder / "hour"
    logs.mkdir()
    _write_hours(logs, hour, 1)
    one_log = bench.command([RETICK, "recover", logs, "--hdb", bench.folder / "hdb"])
    for folder in (logs, bench.folder / "hdb"):
        shutil.rmtree(folder)
    ratio = commits.wall_s / hour_count / one_log.wall_s
    bench.target(f"{label}: commit time / EOD mode's on that log", ratio, at_most=3)
    bench.target(f"{label}: join time / EOD mode's", join.wall_s / eod.wall_s, at_most=1)
    bench.target(f"{label}: peak memory, MB", max(commits.peak_mb, join.peak_mb), at_most=600)


def long_strings(bench: Bench) -> None:
    peaks = []
    for hour_count in (1, 10):
        hour = Market(100).quotes(bench.scaled(10_000), 0, 3600 * 10**9)
        notes = column_of([string("x" * 10_000)] * len(hour))
        peaks.append(
            _day(bench, "10 KB strings", Table({**hour.columns, "note": notes}), hour_count)[1].peak_mb
        )
    bench.figure("10 KB strings: the join's peak memory", peaks[0], "MB")
    bench.target("10 KB strings: the same with ten times the rows / that", peaks[1] / peaks[0], at_most=1.25)
