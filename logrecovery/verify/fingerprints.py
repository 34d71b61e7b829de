"""Sums up each sym's rows in 64 bits, so that two tables in different orders compare in one pass each."""

from __future__ import annotations

from itertools import pairwise

import numpy as np
import xxhash

from hdb.read.by_sym import syms_of
from tickcore.q import wire
from tickcore.q.qtypes import QType
from tickcore.q.schema import TableSchema
from tickcore.q.values import Array, Column, Symbols, Table, Vector

_ODD = np.uint64(0x9E3779B97F4A7C15)


def _mixed(words: Array) -> Array:
    """Spreads each bit over the word, one to one."""
    words = words * _ODD
    words ^= words >> np.uint64(32)
    words *= _ODD
    words ^= words >> np.uint64(29)
    return words


def _words(column: Column, is_general: bool) -> Array:
    """A piece of a general column may come as a vector, and must hash as it would among unlike values."""
    if isinstance(column, Symbols) and not is_general:
        column = column.compact()
        words: Array = np.array([*map(xxhash.xxh3_64_intdigest, column.names)], np.uint64)[column.codes]
        return words
    if isinstance(column, Vector) and column.data.itemsize <= 8 and not is_general:
        data = (
            np.where(np.isnan(column.data), np.nan, column.data)
            if column.data.dtype.kind == "f"
            else column.data
        )
        return data.view(f"<u{data.itemsize}").astype(np.uint64, copy=False)
    items = wire.encode_items(column)
    rows, bounds = items.data.data, items.offsets.tolist()
    return np.array(
        [xxhash.xxh3_64_intdigest(rows[start:stop]) for start, stop in pairwise(bounds)], np.uint64
    )


def row_hashes(piece: Table, schema: TableSchema) -> Array:
    hashes = np.zeros(len(piece), np.uint64)
    for column in schema.columns:
        hashes = _mixed(hashes + _words(piece[column.name], column.qtype is QType.LIST))
    return hashes


class Fingerprints:
    """Each sym's row count, and a hash of its rows in order. With no sym column, the sym is None."""

    def __init__(self) -> None:
        self.by_sym: dict[bytes | None, tuple[int, int]] = {}
        self.in_any_order: dict[bytes | None, int] = {}

    def add(self, piece: Table, schema: TableSchema) -> None:
        if not len(piece):
            return
        hashes = row_hashes(piece, schema)
        names: list[bytes | None] = [None]
        counts = np.array([len(piece)])
        if schema.has_syms:
            column = syms_of(piece)
            # A domain may hold a name twice, and small codes sort by radix.
            places: dict[bytes | None, int] = {}
            distinct = [places.setdefault(name, len(places)) for name in column.names]
            codes = np.array(distinct, np.min_scalar_type(len(places)))[column.codes]
            names, counts = list(places), np.bincount(codes)
            hashes = hashes[np.argsort(codes, kind="stable")]
        before = [self.by_sym.get(name, (0, 0)) for name in names]
        starts = np.cumsum(counts) - counts
        ranks = np.arange(len(piece)) + np.repeat(np.array([count for count, _ in before]) - starts, counts)
        sums = np.add.reduceat(_mixed(hashes + _mixed(ranks.astype(np.uint64))), starts)
        for name, more in zip(names, np.add.reduceat(hashes, starts).tolist(), strict=True):
            self.in_any_order[name] = (self.in_any_order.get(name, 0) + more) % 2**64
        for name, (count, total), added, more in zip(
            names, before, counts.tolist(), sums.tolist(), strict=True
        ):
            self.by_sym[name] = count + added, (total + more) % 2**64
