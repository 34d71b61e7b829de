"""The per-row loops of the value codec. `wire.py` is the only caller."""

from libc.stdint cimport INT32_MAX, int8_t, int32_t, int64_t, uint8_t
from libc.string cimport memcpy

from tickcore.q._symbols cimport SymbolTable
from tickcore.q._walk cimport (
    COMPOSITION, DICTIONARY, ERROR, INVALID, LAMBDA, LAST_DERIVED, LAST_PRIMITIVE, LAST_VECTOR, LIST,
    MAX_DEPTH, SHORT, SORTED_DICTIONARY, SYMBOL, TABLE, TOO_DEEP, VECTOR_HEAD, read_i32, skip_value, text_end,
    width_of, within,
)

import numpy as np

from tickcore.errors import LimitError

NESTING_LIMIT = MAX_DEPTH
ENDS_EARLY = SHORT
NESTS_TOO_DEEP = TOO_DEEP


def value_end(const uint8_t[::1] data, Py_ssize_t at):
    """The offset past the value at `at`, or a negative reason. The readers below need a value that passed."""
    with nogil:
        at = skip_value(&data[0], at, data.shape[0], 0)
    return at


def read_text(const uint8_t[::1] data, Py_ssize_t at):
    cdef Py_ssize_t end = text_end(&data[0], at, data.shape[0])
    return (<const char*>&data[0])[at:end - 1], end


cdef Py_ssize_t intern_run(
    SymbolTable table, const uint8_t* p, Py_ssize_t at, Py_ssize_t end, int32_t* codes, Py_ssize_t count
) except -1 nogil:
    cdef Py_ssize_t row, after
    for row in range(count):
        after = text_end(p, at, end)
        codes[row] = table.intern(p + at, after - at - 1)
        if codes[row] < 0:
            raise MemoryError
        at = after
    return at


def read_symbols(const uint8_t[::1] data, Py_ssize_t at, Py_ssize_t count):
    """Codes, names and the end offset."""
    cdef SymbolTable table = SymbolTable()
    codes = np.empty(count, np.int32)
    cdef int32_t[::1] out = codes
    with nogil:
        at = intern_run(table, &data[0], at, data.shape[0], &out[0], count)
    return codes, table.names(), at


def read_vectors(const uint8_t[::1] data, Py_ssize_t at, Py_ssize_t count):
    """`count` vectors of one type as (type, offsets, items, end offset); None if they are anything else.

    The items are bytes, or for symbols a pair of codes and names.
    """
    cdef const uint8_t* p = &data[0]
    cdef Py_ssize_t end = data.shape[0], row, length, cursor = at
    cdef int qtype = p[at] if count else LIST
    cdef int width = width_of(qtype)
    if not width and qtype != SYMBOL:
        return None
    offsets = np.zeros(count + 1, np.int64)
    cdef int64_t[::1] ends = offsets
    for row in range(count):
        if p[cursor] != qtype or p[cursor + 1]:
            return None
        ends[row + 1] = ends[row] + read_i32(p + cursor + 2)
        cursor = skip_value(p, cursor, end, 0)
    items = np.empty(ends[count] * (width or sizeof(int32_t)), np.uint8)
    cdef uint8_t[::1] out = items
    cdef SymbolTable table = SymbolTable()
    with nogil:
        for row in range(count):
            at += VECTOR_HEAD
            length = ends[row + 1] - ends[row]
            if width:
                memcpy(&out[0] + ends[row] * width, p + at, length * width)
                at += length * width
            else:
                at = intern_run(table, p, at, end, <int32_t*>&out[0] + ends[row], length)
    return qtype, offsets, items if width else (items.view(np.int32), table.names()), at


def write_symbols(const int64_t[::1] codes, list names):
    """The coded names, each ended by NUL, and the offset at which each starts."""
    offsets = np.zeros(codes.shape[0] + 1, np.int64)
    cdef int64_t[::1] ends = offsets
    cdef Py_ssize_t row
    cdef bytes name
    for row in range(codes.shape[0]):
        if not 0 <= codes[row] < len(names):
            raise IndexError(f"symbol {codes[row]} of {len(names)}")
        name = names[codes[row]]
        ends[row + 1] = ends[row] + len(name) + 1
    if ends[codes.shape[0]] > INT32_MAX:
        raise LimitError("limit: these symbols come to over 2 GB of text, which no message can hold")
    text = np.empty(ends[codes.shape[0]], np.uint8)
    cdef uint8_t[::1] out = text
    for row in range(codes.shape[0]):
        name = names[codes[row]]
        memcpy(&out[ends[row]], <const char*>name, len(name) + 1)
    return text, offsets


def write_vectors(int qtype, const int64_t[::1] counts, const int64_t[::1] bounds, const uint8_t[::1] items):
    """Vector `i` has `counts[i]` items in `items[bounds[i]:bounds[i + 1]]`. Gives them with their heads."""
    cdef Py_ssize_t row, at = 0, rows = counts.shape[0]
    cdef int32_t count
    for row in range(rows):
        if not 0 <= bounds[row] <= bounds[row + 1] <= items.shape[0]:
            raise IndexError(f"row {row} lies outside its column")
    encoded = np.empty(bounds[rows] - bounds[0] + rows * VECTOR_HEAD, np.uint8)
    cdef uint8_t[::1] out = encoded
    with nogil:
        for row in range(rows):
            count = counts[row]
            out[at], out[at + 1] = qtype, 0
            memcpy(&out[at + 2], &count, 4)
            memcpy(&out[0] + at + VECTOR_HEAD, &items[0] + bounds[row], bounds[row + 1] - bounds[row])
            at += VECTOR_HEAD + bounds[row + 1] - bounds[row]
    return encoded


cdef Py_ssize_t reverse(
    uint8_t* p, Py_ssize_t at, Py_ssize_t end, int width, Py_ssize_t count
) noexcept nogil:
    cdef Py_ssize_t stop = within(at + count * width, end)
    cdef int i
    while at < stop and 1 < width < 16:  # A guid is bytes, and has no order.
        for i in range(width // 2):
            p[at + i], p[at + width - 1 - i] = p[at + width - 1 - i], p[at + i]
        at += width
    return stop


cdef Py_ssize_t swap_value(uint8_t* p, Py_ssize_t at, Py_ssize_t end, int depth) noexcept nogil:
    if at < 0 or at >= end:
        return SHORT
    if depth > MAX_DEPTH:
        return TOO_DEEP
    cdef int code = <int8_t>p[at]
    cdef Py_ssize_t count = 1, start = at
    if code == -SYMBOL or code == ERROR or LAMBDA < code <= LAST_PRIMITIVE:
        return skip_value(p, at, end, depth)
    if code < 0:
        return reverse(p, at + 1, end, width_of(-code), 1)
    if code <= LAST_VECTOR or LAST_PRIMITIVE < code <= COMPOSITION:
        at = reverse(p, at + (2 if code <= LAST_VECTOR else 1), end, 4, 1)
        if at < 0:
            return at
        count = read_i32(p + at - 4)
        if count < 0:
            return INVALID
        if code == SYMBOL:
            return skip_value(p, start, end, depth)
        if LIST < code <= LAST_VECTOR:
            return reverse(p, at, end, width_of(code), count)
    elif code == DICTIONARY or code == SORTED_DICTIONARY:
        at, count = at + 1, 2
    elif code == LAMBDA:
        at = text_end(p, at + 1, end)
    elif TABLE <= code <= LAST_DERIVED:
        at += 2 if code == TABLE else 1
    else:
        return INVALID
    while count and at >= 0:
        at = swap_value(p, at, end, depth + 1)
        count -= 1
    return at


def swap_bytes(uint8_t[::1] data):
    """Turn a big-endian value little-endian in place. Gives its end offset, or a negative reason."""
    cdef Py_ssize_t end
    with nogil:
        end = swap_value(&data[0], 0, data.shape[0], 0)
    return end
