"""Plans the reading of a table's partitions in sym order, a batch at a time.

A batch is an array of steps, each of which is some adjacent rows of one sym and their place in the batch.
The steps of a partition are adjacent, so that each file is opened once for a batch.
"""

from __future__ import annotations

import itertools
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TypeAlias

import numpy as np

from hdb.format.column_writer import shares_of
from hdb.format.headers import column_header
from hdb.intraday._rows import RUN, STEP, find_runs, take_steps
from hdb.intraday.appender import changed_error
from tickcore.q.qtypes import QType
from tickcore.q.values import Array, offsets_of

Batch: TypeAlias = Array

_SYM_HEADER_BYTES = len(column_header(QType.SYMBOL, 0))


@contextmanager
def opened(path: str) -> Iterator[int]:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        yield descriptor
    except EOFError:
        raise changed_error(path) from None
    except OSError as error:
        error.filename = path
        raise
    finally:
        os.close(descriptor)


def by_partition(records: Array) -> Iterator[tuple[int, Array]]:
    """Steps or runs, a partition at a time."""
    partitions = records["partition"]
    bounds = [0, *(np.flatnonzero(partitions[1:] != partitions[:-1]) + 1).tolist(), len(records)]
    for start, stop in itertools.pairwise(bounds if len(records) else ()):
        yield int(partitions[start]), records[start:stop]


def part_of(batch: Batch, first: int, limit: int) -> Batch:
    """The batch of just the rows whose places are from `first` to `limit`."""
    steps: Batch = batch[(batch["place"] < limit) & (batch["place"] + batch["row_count"] > first)]
    starts, stops = steps["place"].clip(first), (steps["place"] + steps["row_count"]).clip(max=limit)
    steps["start"] += starts - steps["place"]
    steps["row_count"], steps["place"] = stops - starts, starts - first
    return steps


class OwnPartitions:
    """The order of syms that each have a partition to themselves. `counts` has the rows of `positions`."""

    def __init__(self, positions: Array, partition_counts: Array) -> None:
        positions = positions[positions < len(partition_counts)]
        self.positions = positions[partition_counts[positions] > 0]
        self.counts = partition_counts[self.positions]

    def batches(self, row_count: int) -> Iterator[Batch]:
        bounds = offsets_of(self.counts)
        for first in range(0, bounds[-1], row_count):
            syms, shares = shares_of(bounds, first, min(first + row_count, bounds[-1]))
            steps = np.zeros(len(shares), STEP)
            steps["start"][0] = first - bounds[syms.start]
            steps["row_count"], steps["place"] = shares, offsets_of(shares)[:-1]
            steps["position"] = steps["partition"] = self.positions[syms]
            yield steps


class SharedPartitions:
    """The order of syms that share partitions. It reads the `sym` column of theirs, at `paths`, twice:
    here to count the rows and find the sorted runs, and then a batch at a time to merge those runs."""

    def __init__(
        self, positions: Array, partition_counts: Array, name_count: int, paths: dict[int, str]
    ) -> None:
        self._paths = paths
        self._slots = np.zeros(name_count, np.int32)
        self._slots[positions] = np.arange(1, len(positions) + 1)
        counts, runs = np.zeros(len(positions) + 1, np.int64), [np.zeros(0, RUN)]
        for partition, path in paths.items():
            row_count = int(partition_counts[partition])
            with opened(path) as descriptor:
                found = find_runs(descriptor, _SYM_HEADER_BYTES, row_count, self._slots, counts)
            pairs = itertools.pairwise([*found, (row_count, 0)])
            runs.append(np.array([(start, stop, slot, partition) for (start, slot), (stop, _) in pairs], RUN))
        self._runs, self._places = np.concatenate(runs), offsets_of(counts)
        self.positions, self.counts = positions[counts[1:] > 0], counts[1:][counts[1:] > 0]

    def batches(self, row_count: int) -> Iterator[Batch]:
        runs, places, total = self._runs.copy(), self._places.copy(), int(self._places[-1])
        places[0] = total
        shares, room = dict(by_partition(runs)), np.empty(min(row_count, total), STEP)
        for first in range(0, total, row_count):
            limit, filled = min(first + row_count, total), 0
            share = (limit - first) / (total - first)
            for partition in np.unique(runs["partition"][places[runs["slot"]] < limit]).tolist():
                with opened(self._paths[partition]) as descriptor:
                    filled += take_steps(
                        descriptor,
                        _SYM_HEADER_BYTES,
                        shares[partition],
                        self._slots,
                        places,
                        first,
                        limit,
                        share,
                        room[filled:],
                    )
            if room["row_count"][:filled].sum() != limit - first:
                raise changed_error(next(iter(self._paths.values())))
            yield room[:filled].copy()


SymOrder: TypeAlias = OwnPartitions | SharedPartitions
