"""A server gives memory back once the work that needed it is done."""

import gc
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil

import retick
from tests.support.commands import wait_until
from tests.support.tickerplant import tickerplant_process, trades
from tickcore.ipc.client import Client
from tickcore.ipc.frames import MessageKind, header
from tickcore.q.schema import TableSchema
from tickcore.q.values import long
from tickquery.engine import query
from tickquery.source import MemoryTable

ROW_COUNT = 300_000


def private_mb(tp):
    memory = psutil.Process(tp.process.pid).memory_info()
    return (memory.rss - memory.shared) / 1e6


def catch_up(tp):
    with retick.connect(tp.port) as link, link.subscribe("news", start=0) as batches:
        row_count = 0
        while row_count < ROW_COUNT:
            row_count += len(next(batches))


def run_out_of_open_files(tp):
    """For longer than the gap between tidies."""
    process = psutil.Process(tp.process.pid)
    limits = process.rlimit(psutil.RLIMIT_NOFILE)
    process.rlimit(psutil.RLIMIT_NOFILE, (0, limits[1]))
    time.sleep(2.5)
    process.rlimit(psutil.RLIMIT_NOFILE, limits)


def test_subscribers_that_caught_up_together_leave_nothing_behind(tmp_path):
    with tickerplant_process(tmp_path, "news:([]time:`timespan$();sym:`symbol$();text:())") as tp:
        before_mb = private_mb(tp)
        with retick.connect(tp.port) as link:
            for _ in range(ROW_COUNT // 1000):
                link.publish("news", {"sym": np.full(1000, "A"), "text": np.full(1000, "a headline")})
        run_out_of_open_files(tp)
        with ThreadPoolExecutor(6) as pool:
            list(pool.map(catch_up, [tp] * 6))
        wait_until(lambda: private_mb(tp) < before_mb + 15, "the memory to be given back")


def test_half_a_message_goes_with_its_connection(tmp_path):
    with tickerplant_process(tmp_path) as tp:
        before_mb = private_mb(tp)
        with Client(tp.address) as client:
            client.write(header(MessageKind.ASYNC, 200_000_000) + bytes(100_000_000))
            wait_until(lambda: private_mb(tp) > before_mb + 95, "the half to be read")
        wait_until(lambda: private_mb(tp) < before_mb + 15, "the memory to be given back")


def test_a_query_lets_go_of_its_tables_without_the_collector():
    table = MemoryTable(TableSchema.of("trade", trades([])), [trades([1, 2])])
    reference = weakref.ref(table)
    gc.disable()
    try:
        assert query("t:select from trade;{count x}t", {"trade": table}) == long(2)
        del table
        assert reference() is None
    finally:
        gc.enable()
