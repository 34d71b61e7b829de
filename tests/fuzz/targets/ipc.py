"""Handshakes, framing and IPC compression. How a stream is cut into reads must not matter."""

from tests.fuzz.inputs import VALUES, choice_of, exact, refusing, with_choice
from tickcore.errors import DataError
from tickcore.ipc.frames import FrameReader, MessageKind, frame
from tickcore.ipc.handshake import Greeting, read_greeting, read_signature, signature_bytes
from tickcore.q import wire
from tickcore.q._compress import compress, decompress

MAX_BYTES = 4096


def compressed(body):
    packed = (len(body) + 8).to_bytes(4, "little") + compress(body)
    return b"\1\1\1\0" + (len(packed) + 8).to_bytes(4, "little") + packed


def seeds(corpus):
    yield with_choice(0, Greeting("user", "password").to_bytes())
    yield with_choice(0, signature_bytes(b"signed"))
    yield with_choice(2, bytes.fromhex("00010000 0000000d fa00000001"))
    for value in VALUES:
        yield with_choice(6, frame(MessageKind.SYNC, value) + compressed(wire.encode([value] * 30)))


def run(data, folder):
    choice, stream = choice_of(data)
    for read in (read_greeting, read_signature):
        with refusing():
            read(exact(stream))
    with refusing():
        assert len(decompress(exact(stream), choice * 16)) == choice * 16
    if packed := compress(exact(stream)):
        assert decompress(exact(packed), len(stream)) == stream
    assert _frames(stream, len(stream) + 1) == _frames(stream, 1 + choice + len(stream) // 16)


def _frames(stream, read_bytes):
    reader = FrameReader()
    reads = (exact(stream[at : at + read_bytes]) for at in range(0, len(stream), read_bytes))
    try:
        return [message for read in reads for message in reader.feed(read)]
    except DataError:
        return None
