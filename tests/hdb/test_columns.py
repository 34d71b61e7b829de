import random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hdb.format import _anymap
from hdb.format.column_reader import ColumnFile
from hdb.format.column_writer import ColumnWriter
from hdb.format.headers import column_header
from hdb.format.splay import State, examine
from hdb.format.sym_file import Domains
from hdb.format.table_writer import TableWriter
from hdb.write.store import Store
from tests.support.databases import Mortal, by_sym, files_of, read_table, trades, write_table
from tests.support.strategies import VALUES, tables
from tickcore.errors import DataError, UnsupportedError
from tickcore.q import wire
from tickcore.q._symbols import SymbolTable
from tickcore.q.columns import column_of
from tickcore.q.kxzipped import Compression
from tickcore.q.qtypes import QType
from tickcore.q.values import NIL, Derived, Lambda, Mixed, Table, string, symbols, vector
from tickcore.system.fs import DISK


def write(root, table, compression=None, parted=None):
    fs = Mortal()
    write_table(TableWriter(root / "t", len(table), compression, fs), table, Store(root, fs), parted)
    return root / "t"


@settings(max_examples=60)
@given(table=tables(), compression=st.sampled_from(["none", "gzip", "lz4"]))
def test_every_type_reads_back(tmp_path_factory, table, compression):
    root = tmp_path_factory.mktemp("db")
    assert read_table(write(root, table, Compression.parse(compression)), root) == table


def round_trip(items):
    names = SymbolTable()
    encoded = wire.encode_items(Mixed(items))
    entries, heap = _anymap.pack(encoded.offsets, encoded.data, 0, names)
    return encoded, entries, heap, b"".join(name + b"\0" for name in names.names())


@settings(max_examples=60)
@given(st.lists(VALUES, min_size=1, max_size=3))
def test_any_value_survives_an_anymap(items):
    encoded, entries, heap, text = round_trip(items)
    assert _anymap.unpack(entries, heap, 0, text)[1].tobytes() == encoded.data.tobytes()


ODD_ITEMS = [
    string("x" * 95),
    string("y" * 300),
    symbols(f"s{number}" for number in range(30)),
    vector(QType.FLOAT, range(12)),
    NIL,
    Derived(104, [Lambda("{x+y+" + "1+" * 40 + "z}"), string("a")]),
    [],
    trades("a b"),
]


def test_a_damaged_anymap_never_crashes_the_reader():
    _, entries, heap, text = round_trip(ODD_ITEMS)
    chance, refused = random.Random(0), 0
    for _ in range(3000):
        damaged = heap[: chance.choice([len(heap), chance.randrange(len(heap))]) + 1].copy()
        for _ in range(4):
            damaged[chance.randrange(len(damaged))] = chance.choice([0, 0xFB, 0xFF, chance.randrange(256)])
        refused += _anymap.unpack(entries, damaged, 0, text) is None
    assert 0 < refused < 3000


def test_an_anymap_that_contains_itself_twice_is_refused():
    heap = np.frombuffer(bytes.fromhex("fb004d0001000000" + "02" + "00" * 23), np.uint8)
    assert _anymap.unpack(np.zeros(1, np.uint64), heap, 0, b"") is None


@pytest.mark.parametrize("compression", [None, Compression.parse("lz4")])
def test_an_anymaps_bytes_do_not_depend_on_chunks_and_any_range_reads(tmp_path, compression):
    items = Mixed(ODD_ITEMS * 3)
    for step in (1, 5, len(items)):
        (tmp_path / str(step)).mkdir()
        with ColumnWriter(DISK, tmp_path / f"{step}/c", QType.LIST, len(items), compression) as writer:
            for start in range(0, len(items), step):
                writer.append(items.take(slice(start, start + step)))
        assert files_of(tmp_path / str(step)) == files_of(tmp_path / "1")
    with ColumnFile(tmp_path / "1/c") as column:
        for start, stop in [(0, 24), (3, 9), (23, 24)]:
            assert list(column.read(start, stop, Domains(tmp_path))) == items[start:stop]


def test_a_row_may_share_an_item_with_a_later_one(tmp_path):
    path = write(tmp_path, Table({"c": column_of([string(word) for word in ("one", "two", "six")])})) / "c"
    data = path.read_bytes()
    path.write_bytes(data[:-24] + data[-8:] + data[-16:])
    with ColumnFile(path) as column:
        assert list(column.read(0, 1, Domains(tmp_path))) == [string("six")]


def test_a_parted_column_spans_many_chunks(tmp_path):
    keys, counts = np.array([5, 9, 2, 7]), np.array([65_536, 0, 70_000, 1])
    TableWriter(tmp_path, int(counts.sum())).parted("sym", keys, counts)
    with ColumnFile(tmp_path / "sym") as column:
        assert np.array_equal(column.stored(0, column.row_count), np.repeat(keys, counts))
        assert [each.tolist() for each in column.index()] == [[5, 2, 7], [0, 65_536, 135_536, 135_537]]


def test_mapped_rows_outlive_their_file(tmp_path):
    folder = write(tmp_path, Table({"c": vector(QType.LONG, np.arange(100_000))}))
    with ColumnFile(folder / "c") as column:
        rows = column.stored(777, 99_000)
    (folder / "c").unlink()
    assert rows.sum() == sum(range(777, 99_000))
    assert not rows.flags.writeable


@pytest.mark.parametrize("compression", [None, Compression.parse("gzip")])
def test_a_table_with_any_file_cut_or_missing_is_half_written(tmp_path, compression):
    table = by_sym(trades("b a b", note=column_of([string("x"), string("yy"), string("z")])))
    folder = write(tmp_path, table, compression, "sym")
    for name, data in files_of(folder).items():
        for size in {0, 3, 12, len(data) // 2, len(data) - 8, len(data) - 1}:
            (folder / name).write_bytes(data[:size])
            assert examine(folder).state is State.HALF_WRITTEN, (name, size)
        (folder / name).unlink()
        assert name in examine(folder).problem
        (folder / name).write_bytes(data)
    assert examine(folder).state is State.WHOLE


def test_a_column_list_cannot_point_outside_its_folder(tmp_path):
    folder = write(tmp_path, trades("a"))
    (folder / ".d").write_bytes(b"\xff\x01\x0b\0\1\0\0\0../sym\0")
    with pytest.raises(DataError, match="does not list column files"):
        read_table(folder, tmp_path)


@pytest.mark.parametrize("place", ["master", "master/.d", "2024.01.02/master/.d"])
def test_a_link_to_a_table_is_not_taken_for_a_lost_sym_file(tmp_path, place):
    (tmp_path / "2024.01.02").mkdir()
    folder = write(tmp_path / "2024.01.02", Table({"link": vector(QType.LONG, [0])}))
    (folder / "link").write_bytes(column_header(QType.SYMBOL, 1, domain="master") + bytes(8))
    (tmp_path / place).parent.mkdir(exist_ok=True)
    (tmp_path / place).write_bytes(b"\xff\x01" + wire.encode(trades("a")))
    with pytest.raises(UnsupportedError, match="link or foreign key to the table master"):
        read_table(folder, tmp_path)
