"""Hypothesis strategies for q values."""

import numpy as np
from hypothesis import strategies as st

from tickcore.q.qtypes import QType
from tickcore.q.values import Atom, Dictionary, Nested, Table, offsets_of, symbols, vector

ATOM_TYPES = [qtype for qtype in QType if qtype is not QType.LIST]
NAMES = st.from_regex(r"[a-z][a-z0-9]{0,5}", fullmatch=True)


def stored(qtype):
    """Any value of the type in its stored form, with nulls and infinities likely."""
    if qtype is QType.SYMBOL:
        return st.binary(max_size=12).map(lambda name: name.replace(b"\0", b""))
    if qtype is QType.GUID:
        return st.just(qtype.null) | st.binary(min_size=16, max_size=16)
    if qtype is QType.BOOLEAN:
        return st.booleans()
    if qtype.dtype == np.uint8:
        return st.integers(0, 255)
    special = st.sampled_from([qtype.null, qtype.infinity, -qtype.infinity])
    if qtype.dtype.kind == "f":
        return special | st.floats(allow_nan=False, width=8 * qtype.width_bytes)
    return special | st.integers(qtype.null, qtype.infinity)


def vectors(qtype, size=None):
    lengths = {"max_size": 5} if size is None else {"min_size": size, "max_size": size}
    return st.lists(stored(qtype), **lengths).map(lambda items: vector(qtype, items))


@st.composite
def columns(draw, row_count, types=ATOM_TYPES):
    qtype = draw(st.sampled_from(types))
    if row_count and draw(st.booleans()):
        offsets = offsets_of(draw(st.lists(st.integers(0, 3), min_size=row_count, max_size=row_count)))
        return Nested(offsets, draw(vectors(qtype, int(offsets[-1]))))
    return draw(vectors(qtype, row_count))


@st.composite
def tables(draw, types=ATOM_TYPES):
    row_count = draw(st.integers(0, 4))
    names = draw(st.lists(NAMES, min_size=1, max_size=4, unique=True))
    return Table({name: draw(columns(row_count, types)) for name in names})


ATOMS = st.sampled_from(ATOM_TYPES).flatmap(lambda qtype: stored(qtype).map(lambda item: Atom(qtype, item)))
VECTORS = st.sampled_from(ATOM_TYPES).flatmap(vectors)
VALUES = st.recursive(
    ATOMS | VECTORS | tables(),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(NAMES, inner, max_size=3).map(
            lambda pairs: Dictionary(symbols(pairs), [*pairs.values()])
        )
    ),
    max_leaves=6,
)
