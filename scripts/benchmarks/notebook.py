"""Reading one sym's day into pandas, beside Parquet; opening a long history; exporting and verifying."""

import datetime
import os
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import pandas as pd
import polars as pl
import pyarrow as pa

import retick
from hdb.read.by_sym import sym_counts
from hdb.read.database import Database
from hdb.tools.export import export
from retick.demo.market import SCHEMA, Market, log_records
from scripts.benchmarks.harness import RETICK, Bench
from tickcore.log.write.writer import PlainLogWriter
from tickcore.q.qtypes import DAY_NS, date_name, to_q_date
from tickcore.text.schema_file import format_schema

DAY = datetime.date(2024, 1, 2)
ROW_GROUP_SIZES = (1 << 13, 1 << 15, 1 << 17, 1 << 20)
RANKS = {"the heaviest sym": 0, "the 100th sym": 99, "the median sym": 2500}


def recovered_day(folder: Path, row_count: int) -> tuple[Path, Path, Path]:
    """A log of quotes, its schema and its database."""
    folder.mkdir()
    log, schema, hdb = folder / f"sym{date_name(DAY)}", folder / "sym.q", folder / "hdb"
    schema.write_text(format_schema(SCHEMA))
    market, start, step = Market(5000), to_q_date(DAY) * DAY_NS, DAY_NS // 20
    with PlainLogWriter(log) as writer:
        for part in range(20):
            quotes = market.quotes(row_count // 20, start + part * step, start + (part + 1) * step)
            writer.append(log_records("quote", quotes, 10_000))
    assert retick.recover(log, hdb, schema)
    return log, schema, hdb


def by_pandas(path: Path, sym: str) -> pd.DataFrame:
    return pd.read_parquet(path, filters=[("sym", "==", sym)])


def by_polars(path: Path, sym: str) -> pd.DataFrame:
    return pl.scan_parquet(path).filter(pl.col("sym") == sym).collect().to_pandas()


def compare_reads(bench: Bench, hdb: Path) -> None:
    """The peers get the date's own file, so that they pay nothing for finding it."""
    files = {}
    for size in ROW_GROUP_SIZES:
        (file,) = export(hdb, bench.folder / str(size), tables=["quote"], row_group_rows=size).written
        files[size] = bench.folder / str(size) / file
    heaviest = sym_counts(Database(hdb)["quote"], to_q_date(DAY)).most_common()
    quote = retick.open(hdb)["quote"]
    columns = SCHEMA["quote"].column_names

    def by_retick(sym: str, convert: Callable[[pa.Table], pd.DataFrame] = retick.to_pandas) -> pd.DataFrame:
        return convert(quote.read(DAY, sym, columns))

    for label, rank in RANKS.items():
        name, row_count = heaviest[min(rank, len(heaviest) - 1)]
        reads: dict[str, Callable[[], pd.DataFrame]] = {"Retick": partial(by_retick, name.decode())}
        for size, path in files.items():
            reads[f"pandas, groups of {size:,}"] = partial(by_pandas, path, name.decode())
            reads[f"Polars, groups of {size:,}"] = partial(by_polars, path, name.decode())
        assert {len(read()) for read in reads.values()} == {row_count}
        seconds = {reader: bench.best(read, 15) for reader, read in reads.items()}
        ours, peer = seconds.pop("Retick"), min(seconds, key=seconds.__getitem__)
        bench.figure(f"{label} ({row_count:,} rows) into pandas", ours * 1000, "ms")
        bench.target(f"  times as fast as the best from Parquet ({peer})", seconds[peer] / ours, at_least=3)
        by_arrow = bench.best(partial(by_retick, name.decode(), pa.Table.to_pandas), 15)
        bench.figure("  and with Arrow's own to_pandas()", seconds[peer] / by_arrow)


def open_long_history(bench: Bench) -> None:
    _, _, hdb = recovered_day(bench.folder / "history", 100)
    first = hdb / date_name(DAY)
    for number in range(1, 2500):
        for table in first.iterdir():
            copy = hdb / date_name(DAY + datetime.timedelta(number)) / table.name
            copy.mkdir(parents=True)
            for file in table.iterdir():
                os.link(file, copy / file.name)
    started = time.process_time()
    database = retick.open(hdb)
    assert (len(database.dates), database.tables) == (2500, ["quote", "trade"])
    bench.target("CPU seconds to open 2,500 partitions", time.process_time() - started, at_most=1)


def run(bench: Bench) -> None:
    row_count = bench.scaled(20_000_000)
    log, schema, hdb = recovered_day(bench.folder / "day", row_count)
    compare_reads(bench, hdb)
    open_long_history(bench)
    commands = {
        "export": ["export", hdb, bench.folder / "parquet"],
        "check against the log": ["check", hdb, "--logs", log, "--schema", schema],
    }
    for label, arguments in commands.items():
        usage = bench.command([RETICK, "hdb", *arguments])
        bench.figure(f"{label}, {row_count:,} rows", usage.wall_s, "s")
        bench.figure("  peak memory", usage.peak_mb, "MB")
