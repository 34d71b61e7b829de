# Whether an update is a row, columns, rows or dictionaries, with no schema to go by.
# `skip_value` must have passed the data.

from libc.stdint cimport uint8_t

from tickcore.q._walk cimport (
    DICTIONARY, LAST_VECTOR, LIST, SORTED_DICTIONARY, SYMBOL, TABLE, VECTOR_HEAD, read_i32, skip_value,
)
from tickcore.coerce._cells cimport UNARY
from tickcore.coerce._convert cimport TIME, TIMESTAMP


cdef inline bint holds_dictionaries(const uint8_t* p, Py_ssize_t at, Py_ssize_t end) noexcept nogil:
    """Whether the general list at `at` has dictionaries, and nothing else."""
    cdef int count = read_i32(p + at + 2), _
    at += VECTOR_HEAD
    for _ in range(count):
        if p[at] != DICTIONARY and p[at] != SORTED_DICTIONARY:
            return False
        at = skip_value(p, at, end, 0)
    return count > 0


cdef inline bint is_rectangle(const uint8_t* p, Py_ssize_t at, Py_ssize_t end) noexcept nogil:
    """Whether the general list at `at` has lists or vectors of one length, none empty, and nothing else."""
    cdef int count = read_i32(p + at + 2), _
    cdef Py_ssize_t first = at + VECTOR_HEAD
    at = first
    for _ in range(count):
        if p[at] > LAST_VECTOR or not 0 < read_i32(p + at + 2) == read_i32(p + first + 2):
            return False
        at = skip_value(p, at, end, 0)
    return count > 0


cdef inline bint holds_rows(const uint8_t* p, Py_ssize_t at, Py_ssize_t end) noexcept nogil:
    """Whether the general list at `at` is a rectangle that starts with values of unlike types, as a row does.

    An untyped column may be as mixed, so a rectangle whose second item is a vector is not taken for rows.
    """
    cdef int code = UNARY, count = read_i32(p + at + 2), _
    cdef bint is_mixed = False
    if not is_rectangle(p, at, end) or p[at + VECTOR_HEAD] != LIST:
        return False
    at += 2 * VECTOR_HEAD
    for _ in range(read_i32(p + at - 4)):
        if p[at] != UNARY:
            is_mixed |= code != UNARY and code != p[at]
            code = p[at]
        at = skip_value(p, at, end, 0)
    return is_mixed and (count == 1 or p[at] == LIST)


cdef inline Py_ssize_t column_length(const uint8_t* p, Py_ssize_t at, Py_ssize_t end) noexcept nogil:
    """The length of the columns in the general list at `at`, or -1 if it looks more like one row.

    A row may have vectors for cells, but seldom for its time or its sym. So atoms are taken to be repeated
    only if the vectors are of one length, and include a leading time or the first item that holds symbols.
    """
    cdef Py_ssize_t first = at + VECTOR_HEAD, length = -1
    cdef int count = read_i32(p + at + 2), sym_code = 0, _
    cdef bint has_atom = False, is_ragged = False
    at = first
    for _ in range(count):
        if p[at] > LAST_VECTOR:
            has_atom = True
        elif length < 0:
            length = read_i32(p + at + 2)
        else:
            is_ragged |= length != read_i32(p + at + 2)
        if not sym_code and (p[at] == SYMBOL or p[at] == 256 - SYMBOL):
            sym_code = p[at]
        at = skip_value(p, at, end, 0)
    if not has_atom:
        return max(length, 0)
    return length if not is_ragged and (sym_code == SYMBOL or TIMESTAMP <= p[first] <= TIME) else -1


cdef inline Py_ssize_t count_rows(const uint8_t* p, Py_ssize_t at, Py_ssize_t end) noexcept nogil:
    if p[at] == LIST and (holds_dictionaries(p, at, end) or holds_rows(p, at, end)):
        return read_i32(p + at + 2)
    if p[at] == DICTIONARY or p[at] == SORTED_DICTIONARY:
        at = at + 1 if p[at + 1] == TABLE else skip_value(p, at + 1, end, 0)
    if p[at] == TABLE:
        at = skip_value(p, at + 3, end, 0)
    if p[at] != LIST:
        return p[at] <= LAST_VECTOR and read_i32(p + at + 2) > 0
    cdef Py_ssize_t length = column_length(p, at, end)
    return 1 if length < 0 else length
