"""Logs for tests, and a slow, plain reader of undamaged ones to hold the native one against."""

import io
from dataclasses import dataclass
from types import SimpleNamespace

from tickcore.log.read.quarantine import Quarantine
from tickcore.log.read.reader import LogReader
from tickcore.log.records import HEADER
from tickcore.q import wire
from tickcore.q.columns import column_of, concat_tables, nulls
from tickcore.q.qtypes import QType
from tickcore.q.schema import ColumnSchema, TableSchema
from tickcore.q.values import Atom, Dictionary, Symbols, Table, Vector, long, symbol, text_of, to_name


def table_schema(name, /, **types):
    return TableSchema(name, tuple(ColumnSchema(key, QType[label.upper()]) for key, label in types.items()))


TRADE = table_schema("trade", time="timespan", sym="symbol", price="float", size="long")
SCHEMA = {"trade": TRADE}


def upd(data, table="trade", function="upd"):
    return wire.encode([symbol(function) if isinstance(function, str) else function, symbol(table), data])


def row(size, sym="A"):
    return [Atom(QType.TIMESPAN, 1000 + size), symbol(sym), Atom(QType.FLOAT, size + 0.5), long(size)]


def m(size, sym="A"):
    """A one-row trade, known by its size."""
    return upd(row(size, sym))


def columns(*sizes, sym="A"):
    return [column_of(cells) for cells in zip(*(row(size, sym) for size in sizes), strict=True)]


@dataclass
class MemorySource:
    data: bytes
    name: str = "memory"

    def size_bytes(self):
        return len(self.data)

    def open(self):
        return io.BytesIO(self.data)

    def sidecar_bytes(self):
        return None


class MemoryQuarantine(Quarantine):
    rejected = damaged = b""

    def keep_rejected(self, log, records):
        self.rejected += bytes(records)

    def keep_damaged(self, log, data):
        self.damaged += bytes(data)


def replay(log, schema=SCHEMA, **options):
    """Everything in a log: a path, a source, or records without the header."""
    quarantine = MemoryQuarantine()
    reader = LogReader(schema, quarantine=quarantine, **options)
    blocks = list(reader.blocks(MemorySource(HEADER + log) if isinstance(log, bytes) else log))
    tables = {
        name: concat_tables(
            [table.empty(), *(block.table(name) for block in blocks if name in block.columns)]
        )
        for name, table in reader.schema.items()
    }
    sizes = tables["trade"].columns.get("size") if "trade" in tables else None
    return SimpleNamespace(
        tables=tables,
        sizes=None if sizes is None else sizes.data.tolist(),
        kinds=[finding.kind for finding in reader.findings],
        findings=reader.findings,
        rejected=quarantine.rejected,
        damaged=quarantine.damaged,
        blocks=blocks,
        reader=reader,
    )


def batches_of(reader, log, *extent, **options):
    return [
        batch for block in reader.blocks(log, *extent, **options, ordered=True) for batch in block.batches()
    ]


def reference_tables(data, schema):
    """The rows of each record that holds the schema's own types, decoded one value at a time."""
    cells = {name: {column.name: [] for column in table.columns} for name, table in schema.items()}
    offset = len(HEADER)
    while offset < len(data):
        record, offset = wire.decode_at(data, offset)
        is_update = isinstance(record, list) and len(record) == 3 and text_of(record[0]) in ("upd", ".u.upd")
        if is_update and (name := text_of(record[1])) in schema:
            for column, values in _reference_rows(record[2], schema[name]).items():
                cells[name][column] += values
    return {
        name: Table(
            {key: column_of(items) if items else table.empty()[key] for key, items in cells[name].items()}
        )
        for name, table in schema.items()
    }


def _reference_rows(data, table):
    names = table.column_names
    if isinstance(data, Table):
        names, data = list(data.columns), list(data.columns.values())
    elif isinstance(data, Dictionary):
        names, data = list(map(to_name, data.keys.tolist())), data.values
    if isinstance(data, Vector | Symbols) or any(isinstance(item, Atom) for item in data):
        data = [[item] for item in data]
    given = {name: list(values) for name, values in zip(names, data, strict=False)}
    lengths = {len(values) for values in given.values()}
    types = table.qtypes
    fits = len(given) == len(data) and len(lengths) == 1 and set(given) <= set(types)
    if not fits or not all(_has_type(item, types[name]) for name in given for item in given[name]):
        return {}
    return {name: given.get(name, list(nulls(qtype, min(lengths)))) for name, qtype in types.items()}


def _has_type(item, qtype):
    return qtype is QType.LIST or (isinstance(item, Atom) and item.qtype is qtype)
