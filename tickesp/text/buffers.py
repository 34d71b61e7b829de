"""Arrow arrays of text, seen as NumPy arrays and back. Text is binary here: q's strings are any bytes."""

from typing import TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tickcore.q.values import Array

Texts: TypeAlias = pa.Array


def buffers_of(texts: Texts) -> tuple[Array, Array]:
    """Offsets, and the bytes that they point into."""
    _, offsets, data = texts.buffers()
    dtype = np.int64 if texts.type == pa.large_binary() else np.int32
    ends = np.frombuffer(offsets, dtype)[texts.offset : texts.offset + len(texts) + 1]
    return ends, np.frombuffer(data or b"", np.uint8)


def joined(texts: Texts) -> Array:
    offsets, data = buffers_of(texts)
    return data[offsets[0] : offsets[-1]]


def texts_of(offsets: Array, data: Array | bytes) -> Texts:
    buffers = [None, pa.py_buffer(np.ascontiguousarray(offsets, np.int64)), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.large_binary(), len(offsets) - 1, buffers)


def flags(array: pa.Array) -> Array:
    """Booleans, with null as false."""
    return np.asarray(pc.fill_null(array, False).to_numpy(zero_copy_only=False))


def matches(texts: Texts, pattern: str) -> Array:
    return flags(pc.match_substring_regex(texts, pattern))


def replaced(texts: Texts, pattern: str, replacement: str) -> Texts:
    return pc.replace_substring_regex(texts, pattern, replacement)


def trimmed(texts: Texts) -> Texts:
    return replaced(texts, r"^[ \t]+|[ \t]+$", "")


def distinct(texts: Texts) -> tuple[Array, list[bytes]]:
    """Each text as a position in a list of the different ones. Null is the empty text."""
    offsets, data = buffers_of(texts)
    first = data[offsets[0] : offsets[1]].tobytes() if len(texts) else b""
    is_constant = (
        offsets[-1] - offsets[0] == len(first) * len(texts) and (np.diff(offsets) == len(first)).all()
    )
    if is_constant and joined(texts).tobytes() == first * len(texts):
        return np.zeros(len(texts), np.int32), [first]
    encoded = (pc.fill_null(texts, b"") if texts.null_count else texts).dictionary_encode()
    return encoded.indices.to_numpy(), encoded.dictionary.to_numpy(zero_copy_only=False).tolist()
