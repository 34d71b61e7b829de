# Finding the end of a little-endian encoded value, without trusting any length in it.

from libc.stdint cimport int8_t, int32_t, uint8_t
from libc.string cimport memchr, memcpy

cdef enum:
    # What the functions here return in place of an offset.
    SHORT = -1  # The bytes end before the value does.
    INVALID = -2
    TOO_DEEP = -3

    MAX_DEPTH = 100
    MAX_ATTRIBUTE = 4
    VECTOR_HEAD = 6  # Type, attribute, 32-bit count.

    LIST = 0
    CHAR = 10
    SYMBOL = 11
    LAST_VECTOR = 19
    TABLE = 98
    DICTIONARY = 99
    LAMBDA = 100
    LAST_PRIMITIVE = 103
    COMPOSITION = 105
    LAST_DERIVED = 111
    SORTED_DICTIONARY = 127
    ERROR = -128


cdef inline int width_of(int qtype) noexcept nogil:
    """Bytes in one value of a fixed-width type; 0 for any other type code."""
    cdef const char* widths = b"\0\1\20\0\1\2\4\10\4\10\1\0\10\4\4\10\10\4\4\4"
    return widths[qtype] if 0 <= qtype <= LAST_VECTOR else 0


cdef inline int32_t read_i32(const uint8_t* p) noexcept nogil:
    cdef int32_t number
    memcpy(&number, p, 4)
    return number


cdef inline Py_ssize_t text_end(const uint8_t* p, Py_ssize_t at, Py_ssize_t end) noexcept nogil:
    """The offset just past the NUL that ends the text at `at`."""
    cdef const uint8_t* nul = <const uint8_t*>memchr(p + at, 0, end - at) if at < end else NULL
    return nul - p + 1 if nul else <Py_ssize_t>SHORT


cdef inline Py_ssize_t within(Py_ssize_t at, Py_ssize_t end) noexcept nogil:
    return at if at <= end else <Py_ssize_t>SHORT


cdef inline Py_ssize_t skip_values(
    const uint8_t* p, Py_ssize_t at, Py_ssize_t end, Py_ssize_t count, int depth
) noexcept nogil:
    if count < 0:
        return INVALID
    if count > end - at:
        return SHORT
    while count and at >= 0:
        at = skip_value(p, at, end, depth)
        count -= 1
    return at


cdef inline Py_ssize_t skip_vector(const uint8_t* p, Py_ssize_t at, Py_ssize_t end, int depth) noexcept nogil:
    cdef int qtype = p[at]
    cdef int width = width_of(qtype)
    if not (width or qtype == LIST or qtype == SYMBOL):
        return INVALID
    if end - at < VECTOR_HEAD:
        return SHORT
    cdef Py_ssize_t count = read_i32(p + at + 2)
    if count < 0 or p[at + 1] > MAX_ATTRIBUTE:
        return INVALID
    at += VECTOR_HEAD
    if width:
        return within(at + count * width, end)
    if qtype == LIST:
        return skip_values(p, at, end, count, depth + 1)
    if count > end - at:
        return SHORT
    while count and at < end:
        count -= p[at] == 0
        at += 1
    return <Py_ssize_t>SHORT if count else at


cdef inline Py_ssize_t skip_value(const uint8_t* p, Py_ssize_t at, Py_ssize_t end, int depth) noexcept nogil:
    """The offset just past the value at `at`, which lies inside `depth` others."""
    if at >= end:
        return SHORT
    if depth > MAX_DEPTH:
        return TOO_DEEP
    cdef int code = <int8_t>p[at]
    if code == -SYMBOL or code == ERROR:
        return text_end(p, at + 1, end)
    if code < 0:
        return within(at + 1 + width_of(-code), end) if width_of(-code) else <Py_ssize_t>INVALID
    if code <= LAST_VECTOR:
        return skip_vector(p, at, end, depth)
    if code == DICTIONARY or code == SORTED_DICTIONARY:
        return skip_values(p, at + 1, end, 2, depth + 1)
    if code < TABLE or code > LAST_DERIVED:
        return INVALID
    if code == TABLE:
        if end - at < 3:
            return SHORT
        if p[at + 1] > MAX_ATTRIBUTE or (p[at + 2] != DICTIONARY and p[at + 2] != SORTED_DICTIONARY):
            return INVALID
        return skip_value(p, at + 2, end, depth + 1)
    if code == LAMBDA:
        at = text_end(p, at + 1, end)
        if at < 0 or at == end:
            return SHORT
        return skip_vector(p, at, end, depth) if p[at] == CHAR else <Py_ssize_t>INVALID
    if code <= LAST_PRIMITIVE:
        return within(at + 2, end)
    if code <= COMPOSITION:
        if end - at < 5:
            return SHORT
        return skip_values(p, at + 5, end, read_i32(p + at + 1), depth + 1)
    return skip_value(p, at + 1, end, depth + 1)
