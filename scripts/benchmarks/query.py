"""Warm queries on a partitioned HDB, beside DuckDB and Polars on Parquet files of the same sorted rows.

Each peer gets a file for each date, and its best row-group size for each query. Our time runs from the
query's text to columns in memory, copied out of the mapped files.
"""

import datetime
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from operator import call
from pathlib import Path
from typing import Any

import duckdb
import numpy as np
import polars as pl
import pyarrow.parquet as pq

from hdb.format.manifest import Origin
from hdb.read.database import Database
from hdb.write.store import Store
from retick.demo.market import Market
from scripts.benchmarks.harness import Bench
from tests.support.databases import write_table
from tickcore.arrow.outgoing import to_arrow
from tickcore.q.qtypes import DAY_NS, date_name, to_q_date
from tickcore.q.values import Column, Symbols, Table, Vector
from tickquery.builtins.sort_keys import sort_key
from tickquery.builtins.tables import unkey
from tickquery.engine import query

ROW_COUNT = 50_000_000
SYM_COUNT = 5_000
DAYS = [datetime.date(2024, 1, 8) + datetime.timedelta(days=day) for day in range(5)]
GROUP_SIZES = (1 << 14, 1 << 17, 1 << 20)
SAMPLED_SYMS = 25
_OPEN_NS, _CLOSE_NS = 34_200 * 10**9, 57_600 * 10**9


def _write(bench: Bench, market: Market) -> Iterator[Callable[[], None]]:
    """Writes the HDB, and gives the jobs that write the Parquet files."""
    store = Store(bench.folder / "hdb")
    for day in DAYS:
        midnight_ns = to_q_date(day) * DAY_NS
        rows = market.trades(
            bench.scaled(ROW_COUNT) // len(DAYS), midnight_ns + _OPEN_NS, midnight_ns + _CLOSE_NS
        )
        rows = rows.take(np.argsort(sort_key(rows["sym"]), kind="stable"))
        with store.stage(day) as stage:
            write_table(stage.table("trade", len(rows)), rows, store)
            stage.swap_in({"trade": Origin()})
        arrow = to_arrow(rows)
        for size in GROUP_SIZES:
            (bench.folder / str(size)).mkdir(exist_ok=True)
            # Without Arrow's own schema, sym reads as plain text, whose statistics both peers prune by.
            path = bench.folder / str(size) / f"{day}.parquet"
            yield partial(pq.write_table, arrow, path, row_group_size=size, store_schema=False)


def _copied(column: Any) -> Column:
    if isinstance(column, Symbols):
        return Symbols(np.require(column.codes, requirements="O"), column.names)
    return Vector(column.qtype, np.require(column.data, requirements="O"))


class Retick:
    def __init__(self, folder: Path) -> None:
        self._database = Database(folder)

    def _answer(self, text: str) -> Table:
        result = unkey(query(text, self._database))
        return Table({name: _copied(column) for name, column in result.columns.items()})

    def one_sym(self, sym: str) -> Table:
        return self._answer(f"select from trade where date={date_name(DAYS[2])},sym=`{sym}")

    def vwap(self) -> Table:
        return self._answer("select vwap:size wavg price by sym from trade")

    def bars(self) -> Table:
        return self._answer(
            "select o:first price,h:max price,l:min price,c:last price by sym,5 xbar time.minute from trade"
        )


class DuckDB:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._link = duckdb.connect()
        self._link.execute("set parquet_metadata_cache=true")

    def _answer(self, sql: str, files: str = "*") -> Any:
        return self._link.sql(sql.format(f"'{self._folder}/{files}.parquet'")).to_arrow_table()

    def one_sym(self, sym: str) -> Any:
        return self._answer(f"select * from {{}} where sym='{sym}'", str(DAYS[2]))

    def vwap(self) -> Any:
        return self._answer("select sym, sum(size*price)/sum(size) vwap from {} group by sym order by sym")

    def bars(self) -> Any:
        return self._answer(
            "select sym, epoch_ns(time)//300000000000%288*5 bar, arg_min(price,time) o, max(price) h, "
            "min(price) l, arg_max(price,time) c from {} group by all order by sym, bar"
        )


class Polars:
    def __init__(self, folder: Path) -> None:
        self._day = pl.scan_parquet(folder / f"{DAYS[2]}.parquet")
        self._all = pl.scan_parquet(folder / "*.parquet")

    def one_sym(self, sym: str) -> pl.DataFrame:
        return self._day.filter(pl.col("sym") == sym).collect()

    def vwap(self) -> pl.DataFrame:
        size = pl.col("size")
        return (
            self._all.group_by("sym")
            .agg(vwap=(size * pl.col("price")).sum() / size.sum())
            .sort("sym")
            .collect()
        )

    def bars(self) -> pl.DataFrame:
        price, bar = pl.col("price"), pl.col("time").cast(pl.Int64) // 300_000_000_000 % 288 * 5
        grouped = self._all.group_by("sym", bar=bar)
        return (
            grouped.agg(o=price.first(), h=price.max(), l=price.min(), c=price.last())
            .sort("sym", "bar")
            .collect()
        )


def _each_sym(syms: Sequence[str], engine: Any) -> Any:
    return [engine.one_sym(sym) for sym in syms][-1]


def _compare(
    bench: Bench,
    label: str,
    work: Callable[[Any], Any],
    column: str,
    times: float,
    repeat: int,
    count: int = 1,
) -> None:
    """The first run of each engine warms it, and checks that its answer is ours."""
    retick = Retick(bench.folder / "hdb")
    expected = work(retick)[column].data
    ours_s = bench.best(partial(work, retick), repeat)
    bench.figure(f"{label}: Retick", 1000 * ours_s / count, "ms")
    peers_s = []
    for peer in DuckDB, Polars:
        timings = {}
        for size in GROUP_SIZES:
            engine = peer(bench.folder / str(size))
            np.testing.assert_allclose(work(engine)[column].to_numpy(), expected, rtol=1e-9)
            timings[size] = bench.best(partial(work, engine), repeat)
        size = min(timings, key=timings.__getitem__)
        bench.figure(f"{label}: {peer.__name__}, {size:,} rows a group", 1000 * timings[size] / count, "ms")
        peers_s.append(timings[size])
    bench.target(f"{label}: times as fast as the better peer", min(peers_s) / ours_s, at_least=times)


def run(bench: Bench) -> None:
    market = Market(SYM_COUNT)
    with ThreadPoolExecutor() as threads:
        list(threads.map(call, _write(bench, market)))
    spread = partial(_each_sym, [name.decode() for name in market.syms[:: -SYM_COUNT // SAMPLED_SYMS]])
    busiest = partial(_each_sym, [market.syms[0].decode()])
    label = f"one sym on one date, mean of {SAMPLED_SYMS} others"
    _compare(bench, "the busiest sym on one date", busiest, "price", times=3, repeat=8)
    _compare(bench, label, spread, "price", times=3, repeat=4, count=SAMPLED_SYMS)
    _compare(bench, "VWAP by sym", lambda engine: engine.vwap(), "vwap", times=1, repeat=2)
    _compare(bench, "five-minute bars", lambda engine: engine.bars(), "h", times=1, repeat=1)
