"""Scanning and resynchronising a log, with and without a sidecar, and the tickerplant's native intake."""

import gzip
import json
from contextlib import suppress
from dataclasses import dataclass
from unittest import mock

import numpy as np
import xxhash

from tests.fuzz.inputs import (
    EVERY_TYPE,
    choice_of,
    exact,
    joined,
    parts_of,
    refusing,
    small_files,
    with_choice,
)
from tests.support.logs import TRADE, MemoryQuarantine, MemorySource, batches_of, columns, m, row, upd
from tickcore.coerce.updates import TableCoercer
from tickcore.ipc.frames import FrameReader, MessageKind, header
from tickcore.log import sidecar
from tickcore.log.decode.decoder import Decoder
from tickcore.log.read import read_window
from tickcore.log.read.reader import LogReader
from tickcore.log.records import HEADER
from tickcore.log.tools.infer_schema import draft_schema
from tickcore.q import wire
from tickcore.q.schema import TableSchema
from tickcore.q.values import NIL, Dictionary, Table, long, string, symbols
from tickerplant.ingest._chunks import TableLayout, View
from tickerplant.ingest._converter import Converter
from tickerplant.ingest._intake import Intake

MAX_BYTES = 4096
SCHEMA = {"trade": TRADE, "all": TableSchema.of("all", EVERY_TYPE)}
FILTERED, ADOPTING, RESUMED, SIGNED, DRAFTED, _, _, INTAKE = (1 << bit for bit in range(8))


@dataclass
class _Source(MemorySource):
    sidecar: bytes | None = None

    def sidecar_bytes(self):
        return self.sidecar


def _records():
    named = Table(dict(zip(TRADE.column_names, columns(1, 2), strict=True)))
    every_row = [column[1] for column in EVERY_TYPE.columns.values()]
    return [
        m(1) + m(2, "B") + m(3),
        upd(columns(4, 5), function=string(".u.upd")),
        upd(named) + upd(named, "new"),
        upd(Dictionary(symbols(TRADE.column_names), row(6))),
        upd(Dictionary(named.select(["sym"]), named.select(["size"]))),
        upd(row(7)[1:]) + upd(row(7)[:3]) + upd([*row(8)[:2], long(3), NIL]),
        upd([list(column) for column in columns(1, 2)]),
        upd([row(1)[0], *columns(1, 2)[1:3], NIL]) + upd([*columns(1, 2)[:3], long(3)], "new"),
        upd([row(1), row(2)]) + upd([row(3)[1:]]) + upd([row(1), row(2)], "new"),
        upd([Dictionary(symbols(TRADE.column_names[:count]), row(6)[:count]) for count in (4, 2)]),
        upd([Dictionary(symbols(["size"]), [long(1)])] * 2, "new"),
        upd([next(iter(EVERY_TYPE.columns.values())), *every_row[1:]], "all"),
        upd([every_row] * 2, "all"),
        upd(EVERY_TYPE, "all"),
        upd(every_row, "all") * 2,
        upd(list(EVERY_TYPE.columns.values()), "all"),
        m(1) * 4 + m(2)[:20] + m(3) * 9 + bytes(30),
    ]


def sidecar_for(records):
    """Its first line and its entries, without the checksum and the guards."""
    epoch = sidecar.Opening(1, len(HEADER), {"trade": 0}, {"trade": TRADE})
    head = json.dumps({"epochs": [epoch.to_json()], "notes": {}, "sealed_entries": 2})
    entries = [len(HEADER), 0, 0, 0, len(HEADER + records), xxhash.xxh3_64_intdigest(records), 3, 3]
    return head.encode(), np.array(entries, "<u8").tobytes()


def seeds(corpus):
    for records in _records():
        yield from (with_choice(choice, HEADER + records) for choice in (0, FILTERED | ADOPTING | DRAFTED))
        yield with_choice(INTAKE, records)
        yield with_choice(INTAKE | 3, header(MessageKind.ASYNC, len(records)) + records)
    first = _records()[0]
    yield with_choice(0, gzip.compress(HEADER + first, mtime=0))
    for choice in (SIGNED, SIGNED | RESUMED):
        yield with_choice(choice, joined(HEADER + first + m(4), *sidecar_for(first)))
    for path in small_files(corpus, "**/logs/**/*", MAX_BYTES):
        yield with_choice(ADOPTING | DRAFTED, path.read_bytes())


def run(data, folder):
    choice, data = choice_of(data)
    if choice & INTAKE:
        _take_in(exact(data), choice)
        _convert(exact(data))
        with refusing():
            Decoder(SCHEMA).tables_of(exact(data))
        return
    log, head, entries = parts_of(data, 3)
    source = _Source(log, sidecar=signed(head, entries) if choice & SIGNED else head or None)
    # A small window moves often, and leaves no slack to hide a stray read in.
    with refusing(), mock.patch.multiple(read_window, READ_BYTES=64, _SLACK_BYTES=1):
        _replay(source, choice)
    if choice & DRAFTED:
        (folder / "log").write_bytes(log)
        with refusing():
            draft_schema([folder / "log"])


def signed(head, entries):
    """With checksums that hold, as the fuzzer would never find them."""
    with suppress(ValueError, TypeError, RecursionError):
        content = json.loads(head)
        checksum = xxhash.xxh3_64_hexdigest(json.dumps(content).encode())
        head = json.dumps(sidecar.FORMAT.stamp({**content, "checksum": checksum})).encode()
    words = np.frombuffer(entries, "<u8", len(entries) // 32 * 4).reshape(-1, 4)
    return head + b"\n" + sidecar.encode_entries(words)


def _replay(source, choice):
    syms = [b"A"] if choice & FILTERED else None
    reader = LogReader(
        SCHEMA, syms=syms, adopt=bool(choice & ADOPTING), block_rows=16, quarantine=MemoryQuarantine()
    )
    start = {"trade": 3} if choice & RESUMED else None
    for batch in batches_of(reader, source, start):
        assert len(batch.rows) <= batch.end - batch.start
        wire.encode(batch.rows)
    assert all(map(str, reader.findings))


def _convert(data):
    coercer = TableCoercer(SCHEMA)
    coercer.set_stamp(1, 1)
    converter = Converter(coercer, frozenset(), [[[0, 1, 3]], []])
    converter.take_frames(data)
    converter.take_call(data)
    for name in filter(coercer.has_rows, SCHEMA):
        wire.encode(coercer.take_table(name))


def _take_in(data, choice):
    """Whatever the intake logs, recovery must read, and subscribers must be able to decode."""
    intake = Intake([TableLayout(table, 0, False) for table in SCHEMA.values()], bool(choice & 1))
    intake.take_frames(data)
    intake.take_call(data)
    intake.take_records(data)
    view = View(dict.fromkeys(SCHEMA, frozenset([b"A"]) if choice & 2 else None))
    for chunk in intake.drain():
        tables = Decoder(SCHEMA).tables_of(exact(chunk.records))
        assert {name: len(rows) for name, rows in tables.items()} == chunk.row_counts
        for message in FrameReader().feed(view.messages(chunk)):
            message.value()
