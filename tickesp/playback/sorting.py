"""Puts records in order of time, in bounded memory. Records of the same time keep their order.

Sorted runs are spilled as pages. Pages are then read back in order of their first records: whatever
comes before the next unread page is final, and what must wait is at most a page of each run.
"""

import os
import pickle
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tickcore.q.values import Array, Symbols, Table
from tickcore.system.fs import DISK, File, FileSystem
from tickesp.playback.timeline import Timeline
from tickesp.records import RecordBatch, Records
from tickesp.text.buffers import joined

RUN_ROWS = 1 << 18
_RUN_TEXT_BYTES = 32 << 20
_RUN_PARTS = 512
_PAGES_IN_A_RUN = 64
_FEWEST_PAGES_MERGED = 16


class _Page(NamedTuple):
    first_time_ns: int
    first_order: int
    offset_bytes: int
    size_bytes: int


def sort_by_time(
    batches: Iterable[RecordBatch], timeline: Timeline, run_rows: int = RUN_ROWS, fs: FileSystem = DISK
) -> Iterator[RecordBatch]:
    """Bad records come first, as they are met."""
    with tempfile.TemporaryDirectory(prefix="retick-sort-") as folder:
        spill = fs.create(Path(folder) / "pages")
    with spill:
        pages: list[_Page] = []
        run: list[Records] = []
        for batch in batches:
            yield RecordBatch([], batch.bad_records)
            run += batch.parts
            text_bytes = sum(len(joined(part.texts)) for part in run if part.texts is not None)
            if sum(map(len, run)) >= run_rows or text_bytes >= _RUN_TEXT_BYTES or len(run) >= _RUN_PARTS:
                pages += _spill(RecordBatch.of(run), timeline, spill)
                run = []
        pages += _spill(RecordBatch.of(run), timeline, spill)
        yield from _merge(sorted(pages), timeline, spill)


def _choose(batch: RecordBatch, positions: Array) -> RecordBatch:
    orders = batch.order[np.sort(positions)]
    parts = []
    for part in batch.parts:
        rows = np.searchsorted(part.order, orders).clip(max=len(part) - 1)
        parts.append(part.take(rows[part.order[rows] == orders]))
    return RecordBatch.of(parts)


def _compact(records: Records) -> Records:
    columns = records.rows.columns.items()
    rows = {name: column.compact() if isinstance(column, Symbols) else column for name, column in columns}
    return replace(records, rows=Table(rows))


def _spill(run: RecordBatch, timeline: Timeline, spill: File) -> Iterator[_Page]:
    times = run.gather(timeline.times_ns)
    by_time = np.argsort(times, kind="stable")
    page_rows = len(run) // _PAGES_IN_A_RUN + 1
    for start in range(0, len(run), page_rows):
        positions = by_time[start : start + page_rows]
        data = pickle.dumps(list(map(_compact, _choose(run, positions).parts)))
        yield _Page(int(times[positions[0]]), int(run.order[positions[0]]), spill.size_bytes, len(data))
        spill.append(data)


def _merge(pages: list[_Page], timeline: Timeline, spill: File) -> Iterator[RecordBatch]:
    pool: list[Records] = []
    played_count, step = 0, max(len(pages) // _PAGES_IN_A_RUN, _FEWEST_PAGES_MERGED)
    for start in range(0, len(pages), step):
        for page in pages[start : start + step]:
            # The file has no name, and holds only what this process put there.
            pool += pickle.loads(os.pread(spill.descriptor, page.size_bytes, page.offset_bytes))
        following = pages[start + step] if start + step < len(pages) else None
        batch = RecordBatch.of(pool)
        times = batch.gather(timeline.times_ns)
        is_final = np.ones(len(batch), np.bool_)
        if following:
            is_tied = (times == following.first_time_ns) & (batch.order < following.first_order)
            is_final = (times < following.first_time_ns) | is_tied
        final = _choose(batch, np.flatnonzero(is_final))
        ranks = np.argsort(np.argsort(times[is_final], kind="stable"))
        yield final.reordered(played_count + ranks)
        pool = list(_choose(batch, np.flatnonzero(~is_final)).parts)
        played_count += len(final)
