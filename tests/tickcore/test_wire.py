import struct

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.qpython import vectors_in
from tests.support.strategies import VALUES, columns
from tickcore.errors import DataError, LimitError, QError
from tickcore.q import _compress, wire
from tickcore.q.columns import concat
from tickcore.q.qtypes import QType
from tickcore.q.values import Atom, Dictionary, Lambda, Table, long, string, symbol, symbols, vector


def test_every_qpython_vector_comes_back_byte_for_byte(corpus):
    (_, error), *cases = vectors_in(corpus / "qpython/QExpressions3.out")
    assert len(cases) == 117
    for text, encoded in cases:
        assert wire.encode(wire.decode(encoded)) == encoded, text
    with pytest.raises(QError, match="type"):
        wire.decode(error)
    assert wire.encode_error("type") == error


def test_compression_matches_kdb_both_ways(corpus):
    messages = [encoded for _, encoded in vectors_in(corpus / "qpython/QCompressedExpressions3.out")]
    messages.append((corpus / "kdbgo/2000-true-compressed.ipc").read_bytes()[8:])
    for message in messages:
        body = _compress.decompress(message[4:], struct.unpack_from("<i", message)[0] - 8)
        assert len(wire.decode(body)) in (200, 1000, 2000)
        assert _compress.compress(body) == message[4:]


@given(st.lists(st.tuples(st.binary(min_size=1, max_size=5), st.integers(40, 300)), min_size=1, max_size=5))
def test_compressed_bytes_expand_to_what_they_were(runs):
    body = b"".join(piece * count for piece, count in runs) * 4
    packed = _compress.compress(body)
    assert _compress.decompress(packed, len(body)) == body
    with pytest.raises(DataError):
        _compress.decompress(packed[:-1], len(body))


def test_a_declared_size_that_compressed_bytes_cannot_reach_is_refused():
    with pytest.raises(DataError, match="do not expand"):
        _compress.decompress(b"\0abc", 2**40)


@given(VALUES)
def test_a_value_decodes_whole_and_at_no_shorter_length(value):
    encoded = wire.encode(value)
    assert wire.decode(encoded) == value
    assert wire.decode_at(b"x" + encoded + b"yz", 1) == (value, len(encoded) + 1)
    for length in range(len(encoded)):
        with pytest.raises(DataError, match="ends early"):
            wire.decode(encoded[:length])


def test_pykx_reads_and_rewrites_our_bytes_unchanged():
    import pykx

    @given(VALUES)
    def agrees(value):
        encoded = wire.encode(value)
        theirs = pykx.deserialize(struct.pack("<4Bi", 1, 0, 0, 0, len(encoded) + 8) + encoded)
        assert bytes(pykx.serialize(theirs).copy())[8:] == encoded

    agrees()


def test_pykx_means_the_same_by_the_same_bytes():
    import pykx

    pairs = [
        (
            np.array(["2000-01-02T00:00:00.000000001"], "M8[ns]"),
            vector(QType.TIMESTAMP, [86_400 * 10**9 + 1]),
        ),
        (np.array(["1999-12-31"], "M8[D]"), vector(QType.DATE, [-1])),
        (np.array([1.5, np.nan], np.float32), vector(QType.REAL, [1.5, np.nan])),
        ({"a": 1, "b": b"xy"}, Dictionary(symbols("ab"), [long(1), string("xy")])),
    ]
    for python, ours in pairs:
        assert wire.decode(bytes(pykx.serialize(pykx.toq(python)).copy())[8:]) == ours


def test_big_endian_values_decode_like_little_endian_ones():
    guid = bytes(range(16))
    table = b"\x62\0\x63" + struct.pack(">BBi2sBBiBBi2h", 11, 0, 1, b"a", 0, 0, 1, 5, 0, 2, 1, -2)
    items = [
        struct.pack(">bd", -9, 1.5),
        b"\xfe" + guid,
        table,
        b"\x64\0" + struct.pack(">BBi", 10, 0, 3) + b"{x}",
    ]
    encoded = struct.pack(">BBi", 0, 0, len(items)) + b"".join(items)
    expected = [
        Atom(QType.FLOAT, 1.5),
        Atom(QType.GUID, guid),
        Table({"a": vector(QType.SHORT, [1, -2])}),
        Lambda("{x}"),
    ]
    assert wire.decode(wire.to_little_endian(encoded)) == expected
    for length in range(len(encoded)):
        with pytest.raises(DataError):
            wire.to_little_endian(encoded[:length])


@pytest.mark.parametrize("qtype", [QType.LIST, QType.LONG, QType.SYMBOL])
def test_two_billion_declared_items_are_refused_without_allocating(qtype):
    with pytest.raises(DataError, match="ends early"):
        wire.decode(struct.pack("<BBi", qtype, 0, 2_000_000_000) + bytes(100))


@pytest.mark.parametrize("big_endian", [False, True])
@pytest.mark.usefixtures("memory_cap")
def test_nesting_is_limited(big_endian):
    level = struct.pack(">BBi" if big_endian else "<BBi", 0, 0, 1)
    read = wire.to_little_endian if big_endian else wire.decode
    assert read(level * 100 + b"\xff\1")
    with pytest.raises(LimitError, match="more than 100 deep"):
        read(level * 101 + b"\xff\1")


def test_a_ragged_table_is_refused():
    ragged = Dictionary(symbols("ab"), [vector(QType.LONG, [1]), vector(QType.LONG, [1, 2])])
    with pytest.raises(DataError, match="different lengths"):
        wire.decode(b"\x62\0" + wire.encode(ragged))


@pytest.mark.parametrize("value", [symbol("a\0b"), symbols(["a", "b\0"])])
def test_a_symbol_with_a_nul_is_never_written(value):
    with pytest.raises(DataError, match="NUL"):
        wire.encode(value)


@given(columns(4), columns(3), st.lists(st.integers(0, 6)))
def test_columns_join_and_index_as_lists_do(first, second, rows):
    joined, items = concat([first, second]), [*first, *second]
    assert list(joined) == items
    assert list(joined.take(np.array(rows, np.int64))) == [items[row] for row in rows]
    assert list(wire.decode_items(wire.encode_items(joined.take(slice(2, 6))))) == items[2:6]
