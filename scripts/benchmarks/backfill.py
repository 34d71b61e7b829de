"""`retick backfill` on local processes, beside recovering the same days one by one."""

import os
import shutil

from retick.demo.market import SCHEMA, log_records
from scripts.benchmarks.harness import RETICK, Bench
from scripts.benchmarks.recovery import quotes
from tickcore.log.records import HEADER
from tickcore.text.schema_file import format_schema

DAY_COUNT = 16
TRADING_DAYS = 252
CLUSTER_WORKERS = 100


def run(bench: Bench) -> None:
    logs, hdb, schema = (bench.folder / name for name in ("logs", "hdb", "sym.q"))
    logs.mkdir()
    schema.write_text(format_schema(SCHEMA))
    row_count = bench.scaled(5_000_000)
    day = HEADER + b"".join(log_records("quote", piece, 1) for piece in quotes(row_count))
    for number in range(1, DAY_COUNT + 1):
        (logs / f"sym2024.01.{number:02}").write_bytes(day)

    usages = {}
    for command in ("recover", "backfill"):
        os.sync()
        usages[command] = bench.command([RETICK, command, logs, "--hdb", hdb, "--schema", schema])
        shutil.rmtree(hdb)
    parallel, cores = usages["backfill"], len(os.sched_getaffinity(0))
    bench.figure(
        f"{DAY_COUNT} days of {row_count:,} one-row quotes, one by one", usages["recover"].wall_s, "s"
    )
    bench.figure(f"the same by backfill, on {cores} workers", parallel.wall_s, "s")
    bench.target("share of the cores' time in use", parallel.cpu_s / parallel.wall_s / cores, at_least=0.8)
    worker_s = parallel.wall_s * cores / DAY_COUNT
    bench.figure("cost of a day", worker_s, "worker-seconds")
    rounds = -(-TRADING_DAYS // CLUSTER_WORKERS) + 1  # The first day is published alone.
    label = f"ESTIMATE: {TRADING_DAYS} such days on {CLUSTER_WORKERS} workers, if storage keeps up"
    bench.figure(label, rounds * worker_s, "s")
