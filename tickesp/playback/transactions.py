"""Groups records into transactions: consecutive records of one stream, which stand or fall together."""

from collections.abc import Iterable, Iterator
from itertools import pairwise

import numpy as np

from tickcore.q.values import Array
from tickesp.playback.rejects import as_bad_records
from tickesp.records import RecordBatch


def whole_transactions(batches: Iterable[RecordBatch], size: int) -> Iterator[RecordBatch]:
    """Batches of one stream each, that begin where a transaction does. Only the last in a batch may be short.

    A record that could not be read takes the rest of its transaction with it.
    """
    held = RecordBatch([])
    for batch in batches:
        batch = RecordBatch.of([*held.parts, *batch.parts], [*held.bad_records, *batch.bad_records])
        runs = _runs(batch)
        if runs and (unfinished := len(runs[-1]) % size):
            held = batch.between(runs[-1][-unfinished], runs[-1][-1] + 1)
            runs[-1] = runs[-1][:-unfinished]
        else:
            held = RecordBatch([])
        for order in filter(len, runs):
            yield _without_spoilt(batch.between(order[0], order[-1] + 1), order, size)
    for order in _runs(held):
        yield _without_spoilt(held, order, size)


def _runs(batch: RecordBatch) -> list[Array]:
    """The order numbers of each run of one stream. A bad record of no stream joins the run before it."""
    streams = {"": -1}
    for name in [part.stream for part in batch.parts] + [bad.stream for bad in batch.bad_records]:
        streams.setdefault(name, len(streams))
    orders = [part.order for part in batch.parts] + [
        np.array([bad.order for bad in batch.bad_records], np.int64)
    ]
    codes = [np.full(len(part), streams[part.stream]) for part in batch.parts]
    codes.append(np.array([streams[bad.stream] for bad in batch.bad_records], np.int64))
    order = np.concatenate(orders)
    sorter = np.argsort(order, kind="stable")
    order, code = order[sorter], np.concatenate(codes)[sorter]
    known = np.flatnonzero(code >= 0)
    starts = known[1:][np.diff(code[known]) != 0].tolist()
    return [order[start:stop] for start, stop in pairwise([0, *starts, len(order)]) if stop > start]


def _without_spoilt(run: RecordBatch, order: Array, size: int) -> RecordBatch:
    if not (run.bad_records and run.parts):
        return run
    [records] = run.parts
    spoilt = np.searchsorted(order, [bad.order for bad in run.bad_records]) // size
    is_spoilt = np.isin(np.searchsorted(order, records.order) // size, spoilt)
    others = as_bad_records(
        records, np.flatnonzero(is_spoilt), "another record of its transaction could not be read"
    )
    return RecordBatch.of([records.take(np.flatnonzero(~is_spoilt))], [*run.bad_records, *others])
