"""The value codec in both byte orders, and the display of what it decodes."""

from tests.fuzz.inputs import VALUES, exact, refusing
from tickcore.q import wire
from tickcore.text.display import literal, render

MAX_BYTES = 2048


def seeds(corpus):
    yield from map(wire.encode, VALUES)
    yield wire.encode_error("type")
    yield bytes.fromhex("620063 0b0000000001 6100 000000000001 060000000001 00000007")


def run(data, folder):
    with refusing():
        _check(wire.decode(exact(data)))
    with refusing():
        _check(wire.decode(wire.to_little_endian(exact(data))))


def _check(value):
    encoded = wire.encode(value)
    assert wire.encode(wire.decode(encoded)) == encoded
    render(value)
    literal(value)
