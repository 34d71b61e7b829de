"""Column files of every style, with their companions, and the kxzipped wrapper."""

import struct
import tempfile
import zlib
from pathlib import Path

import cramjam

from hdb.format.column_reader import ColumnFile
from hdb.format.headers import PAGE_BYTES
from hdb.format.sym_file import Domains, encode_names, read_all_names
from hdb.format.table_writer import TableWriter
from hdb.write.store import Store
from tests.fuzz.inputs import EVERY_TYPE, VALUES, joined, parts_of, refusing, small_files
from tests.support.databases import Mortal, write_table, zipped
from tickcore.q import wire
from tickcore.q._compress import compress
from tickcore.q.kxzipped import Algorithm
from tickcore.q.values import Mixed, Table

MAX_BYTES = 8192
_SUFFIXES = ("", "#", "##")
_PAGED, _BLANK = b"\xfd\x20", slice(24, PAGE_BYTES - 16)
_PACKERS = {
    Algorithm.STORED: bytes,
    Algorithm.IPC: lambda block: bytes(12) + compress(block),
    Algorithm.GZIP: zlib.compress,
    Algorithm.SNAPPY: cramjam.snappy.compress_raw,
    Algorithm.LZ4: lambda block: cramjam.lz4.compress_block(block, store_size=False),
    Algorithm.ZSTD: cramjam.zstd.compress,
}


def _without_blank(data):
    """A header page is nearly all zeros, on which mutations would be wasted."""
    return data[: _BLANK.start] + data[_BLANK.stop :] if data.startswith(_PAGED) else data


def _with_blank(data):
    if data.startswith(_PAGED):
        return data[: _BLANK.start].ljust(_BLANK.stop, b"\0") + data[_BLANK.start :]
    return data


def _input_of(column):
    paths = [Path(f"{column}{suffix}") for suffix in _SUFFIXES]
    return joined(*(_without_blank(path.read_bytes()) for path in paths if path.exists()))


def seeds(corpus):
    tables = [EVERY_TYPE, *(Table({"item": Mixed([value, value])}) for value in VALUES[-9:])]
    with tempfile.TemporaryDirectory() as root:
        for number, table in enumerate(tables):
            folder, fs = Path(root, f"t{number}"), Mortal()
            write_table(TableWriter(folder, len(table), None, fs), table, Store(Path(root), fs))
            yield from (_input_of(folder / name) for name in (".d", *table.columns))
    yield b"\xff\x01" + wire.encode(VALUES)
    yield joined(b"\xfe\x20\x57" + bytes(13) + struct.pack("<qq", 2, 3), b"abc")
    yield b"\xfesym" + bytes(12) + struct.pack("<qii", 2, 0, 1)
    plain = b"\xfe\x20\x07".ljust(512, b"\0")
    for algorithm, pack in _PACKERS.items():
        yield zipped([bytes(pack(plain[:256])), bytes(pack(plain[256:]))], algorithm, 512, 256)
    yield from (_input_of(path) for path in small_files(corpus, "**/20??.??.??/*/*[!#]"))


def run(data, folder):
    (folder / "sym").write_bytes(encode_names([b"A", b"", b"B"]))
    for suffix, part in zip(_SUFFIXES, parts_of(data, 3), strict=True):
        (folder / f"c{suffix}").write_bytes(_with_blank(part))
    with refusing():
        read_all_names(folder / "c")
    with refusing(), ColumnFile(folder / "c") as column:
        with refusing():
            column.check_end()
        for start, stop in ((column.row_count // 2, column.row_count), (0, column.row_count // 2)):
            rows = column.read(start, stop, Domains(folder))
            assert len(rows) == stop - start
            wire.encode(rows)
