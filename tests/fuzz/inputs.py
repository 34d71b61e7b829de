"""What the fuzz targets make their seeds of, and how one input holds several files."""

from contextlib import suppress

import numpy as np

from tests.support.databases import trades
from tickcore.errors import RetickError
from tickcore.q.qtypes import Attribute, QType
from tickcore.q.values import (
    NIL,
    Derived,
    Dictionary,
    Lambda,
    Mixed,
    Nested,
    Table,
    long,
    offsets_of,
    string,
    symbol,
    symbols,
    vector,
)

_BETWEEN_PARTS = b"<8--"

EVERY_TYPE = Table(
    {
        **{
            qtype.label: vector(qtype, [qtype.null, bytes(range(16)) if qtype is QType.GUID else 1])
            for qtype in QType
            if qtype.width_bytes
        },
        "sym": symbols(["A", ""]),
        "text": Nested(offsets_of([2, 1]), string("abc")),
        "other": Mixed([long(1), symbols(["x", "y"])]),
    }
)
VALUES = [
    *EVERY_TYPE.columns.values(),
    [column[1] for column in EVERY_TYPE.columns.values()],
    EVERY_TYPE,
    Table({"names": Nested(offsets_of([1, 2]), symbols("abc"))}, Attribute.SORTED),
    Dictionary(symbols("ab"), [NIL, symbol("c")], is_sorted=True),
    Dictionary(trades("A").select(["sym"]), trades("A").select(["size"])),
    Derived(104, [Lambda("{x+y}", "a"), Derived(106, [NIL])]),
]


def refusing():
    """A refusal is a pass. Any other exception is a finding."""
    return suppress(RetickError)


def exact(data):
    """A copy that ends where its allocation does, so that AddressSanitizer sees a read of one byte more."""
    return np.frombuffer(data, np.uint8).copy().data


def joined(*parts):
    return _BETWEEN_PARTS.join(parts)


def parts_of(data, count):
    return [*data.split(_BETWEEN_PARTS, count - 1), *[b""] * count][:count]


def with_choice(choice, data):
    return bytes([choice]) + data


def choice_of(data):
    """The first byte, whose bits pick a target's options, and the rest."""
    return int.from_bytes(data[:1]), data[1:]


def small_files(corpus, pattern, max_bytes=6000):
    paths = sorted(corpus.glob(pattern)) if corpus else []
    return [path for path in paths if path.is_file() and path.stat().st_size <= max_bytes]
