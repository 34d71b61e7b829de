"""Finds where delimited records end, so that each can be given a line number or set aside whole.

Whatever this takes for a record of N fields, Arrow's CSV reader also does.
"""

from libc.stdint cimport int32_t, int64_t, uint8_t, uint64_t
from libc.string cimport memcpy

import numpy as np

cdef enum:
    QUOTE = 34
    SPACE = 32
    LINE_FEED = 10
    RETURN = 13
    UNFINISHED = -1
    BROKEN = -2


cdef extern from *:
    const uint64_t EACH_BYTE "0x0101010101010101ULL"


cdef struct TextCursor:
    const uint8_t* data
    Py_ssize_t size
    uint8_t delimiter
    bint is_padded
    bint is_last
    bint ends_field[256]
    # Of the record last read:
    int32_t field_count
    uint64_t quoted


cdef inline Py_ssize_t past_padding(TextCursor* cursor, Py_ssize_t at) noexcept nogil:
    while cursor.is_padded and at < cursor.size and cursor.data[at] == SPACE:
        at += 1
    return at


cdef inline Py_ssize_t past_quoted(TextCursor* cursor, Py_ssize_t at) noexcept nogil:
    """From just after an opening quote to the end of the field."""
    while at < cursor.size:
        at += 1
        if cursor.data[at - 1] != QUOTE:
            continue
        if at < cursor.size and cursor.data[at] == QUOTE:
            at += 1
            continue
        at = past_padding(cursor, at)
        return at if at == cursor.size or cursor.ends_field[cursor.data[at]] else BROKEN
    return BROKEN if cursor.is_last else UNFINISHED


cdef inline Py_ssize_t past_line_end(TextCursor* cursor, Py_ssize_t at) noexcept nogil:
    while at < cursor.size and cursor.data[at] != LINE_FEED and cursor.data[at] != RETURN:
        at += 1
    if at < cursor.size and cursor.data[at] == LINE_FEED:
        return at + 1
    if at + 1 >= cursor.size:
        return cursor.size if cursor.is_last else UNFINISHED
    return at + 2 if cursor.data[at + 1] == LINE_FEED else at + 1


cdef inline uint64_t marks(uint64_t word, uint8_t byte) noexcept nogil:
    """1 in each byte of `word` that is `byte`, and 0 in the others."""
    word ^= EACH_BYTE * byte
    return (~(((word & EACH_BYTE * 0x7F) + EACH_BYTE * 0x7F) | word) >> 7) & EACH_BYTE


cdef inline Py_ssize_t past_plain_record(TextCursor* cursor, Py_ssize_t at) noexcept nogil:
    """Eight bytes at a time, for a line with no quote. UNFINISHED for any other, or near the data's end."""
    cdef uint64_t word, ends, before_end
    cdef int32_t field_count = 1
    while at + 8 <= cursor.size:
        memcpy(&word, cursor.data + at, 8)
        ends = marks(word, LINE_FEED) | marks(word, RETURN)
        before_end = (ends - 1) & ~ends & EACH_BYTE
        if marks(word, QUOTE) & before_end:
            break
        field_count += ((marks(word, cursor.delimiter) & before_end) * EACH_BYTE) >> 56
        if ends:
            cursor.field_count, cursor.quoted = field_count, 0
            return past_line_end(cursor, at + <Py_ssize_t>((before_end * EACH_BYTE) >> 56))
        at += 8
    return UNFINISHED


cdef inline Py_ssize_t past_record(TextCursor* cursor, Py_ssize_t at) noexcept nogil:
    cdef const uint8_t* data = cursor.data
    cdef Py_ssize_t size = cursor.size
    cdef int32_t field_count = 0
    cursor.quoted = cursor.field_count = 0
    while True:
        at = past_padding(cursor, at)
        if at < size and data[at] == QUOTE:
            cursor.quoted |= <uint64_t>1 << min(field_count, 63)
            at = past_quoted(cursor, at + 1)
            if at < 0:
                return at
        while at < size and not cursor.ends_field[data[at]]:
            at += 1
        field_count += 1
        if at == size or data[at] != cursor.delimiter:
            cursor.field_count = field_count
            return past_line_end(cursor, at)
        at += 1


cdef inline bint is_blank(TextCursor* cursor, Py_ssize_t start, Py_ssize_t end) noexcept nogil:
    cdef Py_ssize_t at
    for at in range(start, end):
        if cursor.data[at] != SPACE and cursor.data[at] != 9 and not cursor.ends_field[cursor.data[at]]:
            return False
    return True


cdef inline int64_t count_lines(TextCursor* cursor, Py_ssize_t start, Py_ssize_t end) noexcept nogil:
    cdef int64_t count = 0
    while 0 <= start < end:
        start = past_line_end(cursor, start)
        count += 1
    return count


cdef Py_ssize_t most_records(const uint8_t* data, Py_ssize_t size) noexcept nogil:
    """One for each line end, and one for each of the last few bytes."""
    cdef Py_ssize_t index, count = size % 8 + 1
    cdef uint64_t word
    for index in range(size // 8):
        memcpy(&word, data + 8 * index, 8)
        count += ((marks(word, LINE_FEED) | marks(word, RETURN)) * EACH_BYTE) >> 56
    return count


def scan(const uint8_t[::1] data, uint8_t delimiter, bint is_padded, bint is_last):
    cdef TextCursor cursor
    cdef Py_ssize_t size = data.shape[0], at = 0, end, count = 0
    cursor.data, cursor.size = &data[0] if size else NULL, size
    cdef Py_ssize_t room = most_records(cursor.data, size) + 1
    arrays = [np.empty(room, dtype) for dtype in (np.int64, np.int64, np.int32, np.uint64)]
    cdef int64_t[::1] offsets = arrays[0]
    cdef int64_t[::1] lines = arrays[1]
    cdef int32_t[::1] field_counts = arrays[2]
    cdef uint64_t[::1] quoted = arrays[3]
    cursor.delimiter, cursor.is_padded, cursor.is_last = delimiter, is_padded, is_last
    for end in range(256):
        cursor.ends_field[end] = end == delimiter or end == LINE_FEED or end == RETURN
    offsets[0] = lines[0] = 0
    with nogil:
        while at < size:
            end = past_plain_record(&cursor, at)
            if end == UNFINISHED:
                end = past_record(&cursor, at)
            if end == BROKEN:
                end, cursor.field_count, cursor.quoted = past_line_end(&cursor, at), -1, 0
            if end == UNFINISHED:
                break
            field_counts[count] = 0 if is_blank(&cursor, at, end) else cursor.field_count
            quoted[count] = cursor.quoted
            lines[count + 1] = lines[count] + (count_lines(&cursor, at, end) if cursor.quoted else 1)
            count += 1
            offsets[count] = at = end
    return tuple([array[: count + (index < 2)] for index, array in enumerate(arrays)])
