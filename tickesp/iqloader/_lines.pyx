"""Rows as delimited lines that a database's bulk loader reads: CSV's quoting, and NULL for a null."""

from libc.math cimport fabs, isnan, llround
from libc.stdint cimport INT64_MAX, INT64_MIN, int64_t, uint8_t, uint64_t
from libc.stdio cimport snprintf
from libc.stdlib cimport calloc, free
from libc.string cimport memcmp, memcpy, memset

import numpy as np


cpdef enum Form:
    INTEGER
    FLOAT  # The int64s are the bits of doubles.
    TEXT  # The int64s choose among the texts; a negative one is null.
    DATE  # Days since 2000, within years 1 to 9999. Here and below, the largest int64 is infinity.
    MICROS  # Since 2000.
    NANOS
    DURATION  # Microseconds.


cdef enum:
    WIDEST = 32  # Any value but a text, with its delimiter.


cdef struct ColumnView:
    Form form
    const int64_t* values
    const int64_t* offsets
    const uint8_t* texts
    int64_t day  # The last one written.
    uint8_t day_text[10]


cdef inline uint8_t* put_word(uint8_t* out, const char* word, int length) noexcept nogil:
    memcpy(out, word, length)
    return out + length


cdef inline uint8_t* put_digits(uint8_t* out, uint64_t number, int count) noexcept nogil:
    cdef int place
    for place in range(count - 1, -1, -1):
        out[place] = 48 + number % 10
        number //= 10
    return out + count


cdef inline uint8_t* put_natural(uint8_t* out, uint64_t number) noexcept nogil:
    cdef int count = 1
    cdef uint64_t bound = 10
    while count < 19 and number >= bound:
        count += 1
        bound *= 10
    return put_digits(out, number, count)


cdef inline uint8_t* put_marked(uint8_t* out, char mark, uint64_t number, int count) noexcept nogil:
    out[0] = mark
    return put_digits(out + 1, number, count)


cdef inline uint8_t* put_float(uint8_t* out, double value) noexcept nogil:
    """Prices have few decimals. Dividing rounds as parsing does, so it proves that six are enough."""
    cdef int64_t millionths = llround(fabs(value) * 1e6) if fabs(value) < 1e9 else 0
    if not millionths or millionths / 1e6 != fabs(value):
        return out + snprintf(<char*>out, WIDEST, "%.17g", value)
    out[0] = c'-'
    out = put_natural(out + (value < 0), millionths // 1_000_000)
    out = put_marked(out, c'.', millionths % 1_000_000, 6)
    while (out - 1)[0] == c'0':
        out -= 1
    return out - ((out - 1)[0] == c'.')


cdef inline uint8_t* put_date(uint8_t* out, ColumnView* field, int64_t day) noexcept nogil:
    """Counts in years that begin on 1 March, so that the leap day comes last."""
    cdef int64_t left, centuries, years, month
    if day != field.day:
        left = 4 * (day + 730_425) + 3
        centuries, left = left // 146_097, left % 146_097 | 3
        years, left = left // 1461, left % 1461 // 4
        month = (5 * left + 2) // 153
        put_digits(field.day_text, 100 * centuries + years + (month >= 10), 4)
        put_marked(field.day_text + 4, c'-', (month + 2) % 12 + 1, 2)
        put_marked(field.day_text + 7, c'-', left - (153 * month + 2) // 5 + 1, 2)
        field.day = day
    return put_word(out, <const char*>field.day_text, 10)


cdef inline uint8_t* put_clock(uint8_t* out, uint64_t ticks, uint64_t per_second, int digits) noexcept nogil:
    cdef uint64_t seconds = ticks // per_second
    out = put_digits(out, seconds // 3600, 2) if seconds < 360_000 else put_natural(out, seconds // 3600)
    out = put_marked(put_marked(out, c':', seconds // 60 % 60, 2), c':', seconds % 60, 2)
    return put_marked(out, c'.', ticks % per_second, digits)


cdef inline uint8_t* put_instant(
    uint8_t* out, ColumnView* field, int64_t ticks, int64_t per_second, int digits
) noexcept nogil:
    cdef int64_t per_day = 86_400 * per_second, day = ticks // per_day, rest = ticks % per_day
    out = put_word(put_date(out, field, day - (rest < 0)), " ", 1)
    return put_clock(out, rest + per_day * (rest < 0), per_second, digits)


cdef inline uint8_t* put_text(
    uint8_t* out, const uint8_t* text, int64_t length, const uint8_t* is_special, bint is_alone
) noexcept nogil:
    """Also quoted are the word NULL, a blank line, PostgreSQL's end mark and a byte-order mark."""
    cdef int64_t at
    cdef bint quoted = text[0] == 92 or text[0] == 0xEF if length else is_alone
    for at in range(length):
        out[at] = text[at]
        quoted |= is_special[text[at]]
    if not (quoted or length == 4 and not memcmp(text, <const char*>"NULL", 4)):
        return out + length
    out = put_word(out, '"', 1)
    for at in range(length):
        out[0] = out[1] = text[at]
        out += 1 + (text[at] == c'"')
    return put_word(out, '"', 1)


cdef inline uint8_t* put_value(uint8_t* out, ColumnView* field, int64_t value) noexcept nogil:
    cdef double fraction
    if field.form == FLOAT:
        memcpy(&fraction, &value, 8)
        return put_word(out, "NULL", 4) if isnan(fraction) else put_float(out, fraction)
    if value == INT64_MIN or field.form == TEXT:
        return put_word(out, "NULL", 4)
    if field.form == INTEGER or field.form == DURATION:
        out[0] = c'-'
        out, value = out + (value < 0), -value if value < 0 else value
        return put_natural(out, value) if field.form == INTEGER else put_clock(out, value, 1_000_000, 6)
    if value == INT64_MAX or value == -INT64_MAX:
        return put_word(out, "infinity", 8) if value > 0 else put_word(out, "-infinity", 9)
    if field.form == DATE:
        return put_date(out, field, value)
    if field.form == MICROS:
        return put_instant(out, field, value, 1_000_000, 6)
    return put_instant(out, field, value, 1_000_000_000, 9)


cdef Py_ssize_t describe(ColumnView* field, Py_ssize_t row_count, tuple cells) except -1:
    """Point `field` at the cells' arrays, and return the most bytes that its values can take."""
    cdef const int64_t[::1] values = cells[1], offsets
    cdef const uint8_t[::1] texts
    cdef Py_ssize_t row, size = WIDEST * row_count
    if values.shape[0] != row_count:
        raise ValueError("the columns differ in length")
    field.form, field.values, field.day = cells[0], &values[0], INT64_MIN
    if field.form == TEXT:
        offsets, texts = cells[2], cells[3]
        field.offsets, field.texts = &offsets[0], &texts[0]
        for row in range(row_count):
            if values[row] >= offsets.shape[0] - 1:
                raise IndexError(values[row])
            if values[row] >= 0:
                if not 0 <= offsets[values[row]] <= offsets[values[row] + 1] <= texts.shape[0]:
                    raise IndexError(values[row])
                size += 2 * (offsets[values[row] + 1] - offsets[values[row]])
    return size


def write_lines(list columns, uint8_t delimiter, uint8_t line_end):
    """Each column is `(form, values, offsets, texts)`."""
    cdef Py_ssize_t row, place, count = len(columns), row_count = len(columns[0][1]), size = 1
    cdef uint8_t is_special[256]
    cdef uint8_t[::1] buffer
    cdef uint8_t* out
    cdef int64_t value
    cdef ColumnView* field
    cdef ColumnView* fields = <ColumnView*>calloc(count, sizeof(ColumnView))
    if not fields:
        raise MemoryError
    memset(is_special, 0, 256)
    is_special[delimiter] = is_special[line_end] = is_special[10] = is_special[13] = is_special[34] = True
    try:
        for place in range(count):
            size += describe(fields + place, row_count, tuple(columns[place]))
        lines = np.empty(size, np.uint8)
        buffer = lines
        out = &buffer[0]
        with nogil:
            for row in range(row_count):
                for place in range(count):
                    field = fields + place
                    value = field.values[row]
                    if field.form == TEXT and value >= 0:
                        size = field.offsets[value + 1] - field.offsets[value]
                        out = put_text(out, field.texts + field.offsets[value], size, is_special, count == 1)
                    else:
                        out = put_value(out, field, value)
                    out[0] = delimiter
                    out += 1
                (out - 1)[0] = line_end
        return lines[:out - &buffer[0]]
    finally:
        free(fields)
