import struct

import pytest

from tickcore.errors import DataError, LimitError, UsageError
from tickcore.ipc.address import Address, is_address, parse_address
from tickcore.ipc.frames import FrameReader, MessageKind, frame
from tickcore.ipc.handshake import Greeting, read_greeting
from tickcore.q import wire
from tickcore.q._compress import compress
from tickcore.q.qtypes import QType
from tickcore.q.values import long, string, symbol, vector


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("5010", Address("127.0.0.1", 5010)),
        (":5010", Address("127.0.0.1", 5010)),
        ("::5010", Address("127.0.0.1", 5010)),
        ("`:tp-1.example:5010", Address("tp-1.example", 5010)),
        ("10.0.0.1:5010:ann:a:b", Address("10.0.0.1", 5010, "ann", "a:b")),
        (":5010:ann:1234", Address("127.0.0.1", 5010, "ann", "1234")),
        ("[::1]:5010", Address("::1", 5010)),
        (":unix://5010", Address("127.0.0.1", 5010, scheme="unix")),
        (":tcps://tp:5010:ann", Address("tp", 5010, "ann", scheme="tcps")),
    ],
)
def test_addresses_are_read_in_our_spelling_and_in_qs(text, expected):
    assert is_address(text)
    assert parse_address(text) == expected
    assert parse_address(str(expected)) == Address(expected.host, expected.port, scheme=expected.scheme)


@pytest.mark.parametrize("text", ["", "tp", "tp:0", "tp:65536:ann:hunter2", "tp:ann:hunter2"])
def test_a_bad_address_is_explained_without_its_password(text):
    with pytest.raises(UsageError, match=r"\[host\]:port") as caught:
        parse_address(text)
    assert "hunter2" not in str(caught.value) + repr(parse_address("tp:1:ann:hunter2"))


@pytest.mark.parametrize("step", [1, 7, 1000])
def test_messages_are_the_same_however_the_stream_is_cut(step):
    values = [long(1), string("x" * 100), [symbol("a"), long(2)]]
    stream = b"".join(frame(MessageKind.SYNC, value) for value in values) + b"\1\0\0"
    reader = FrameReader()
    frames = [each for at in range(0, len(stream), step) for each in reader.feed(stream[at : at + step])]
    assert [each.value() for each in frames] == values


def test_a_message_that_kdb_compressed_is_expanded(corpus):
    [message] = FrameReader().feed((corpus / "kdbgo" / "2000-true-compressed.ipc").read_bytes())
    assert message.value() == vector(QType.BOOLEAN, [True] * 2000)


def test_a_big_endian_message_may_be_compressed_too():
    body = struct.pack(">BBi500q", 7, 0, 500, *[5] * 500)
    packed = compress(body)
    [message] = FrameReader().feed(
        struct.pack(">BBBBii", 0, 0, 1, 0, 12 + len(packed), 8 + len(body)) + packed
    )
    assert message.body == wire.encode(vector(QType.LONG, [5] * 500))


@pytest.mark.usefixtures("memory_cap")
def test_a_declared_length_is_checked_before_its_bytes_arrive():
    with pytest.raises(LimitError, match="1,073,741,825 bytes"):
        FrameReader().feed(struct.pack("<BBBBi", 1, 0, 0, 0, (1 << 30) + 1))
    with pytest.raises(LimitError, match="1,073,741,825 bytes"):
        FrameReader().feed(struct.pack("<BBBBiiB", 1, 0, 1, 0, 13, (1 << 30) + 1, 0))
    assert FrameReader().feed(struct.pack("<BBBBi", 1, 0, 0, 0, 1 << 30)) == []


@pytest.mark.parametrize(
    "header", ["0200000010000000", "0103000010000000", "0100020010000000", "0100000008000000"]
)
def test_a_header_that_kdb_would_not_write_is_refused(header):
    with pytest.raises(DataError, match="not a kdb"):
        FrameReader().feed(bytes.fromhex(header))


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        (b"ann:a:b\6\0", Greeting("ann", "a:b", 6)),
        (b"ann:pw\0", Greeting("ann", "pw", 0)),
        (b"\3\0", Greeting("", "")),
    ],
)
def test_a_greeting_is_read_only_when_whole(data, expected):
    assert all(read_greeting(memoryview(data[:cut])) is None for cut in range(len(data)))
    assert read_greeting(memoryview(data + b"\1\0")) == (expected, len(data))
