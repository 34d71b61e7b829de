"""Reads dates and times: through a strptime mask, or as q and ISO 8601 spell them."""

from libc.stdint cimport int32_t, int64_t, uint8_t
from libc.string cimport memchr, memcpy, memmove, memset, strlen

import numpy as np


cdef extern from "<time.h>" nogil:
    struct tm:
        int tm_sec, tm_min, tm_hour, tm_mday, tm_mon, tm_year
        long tm_gmtoff
    char* strptime(const char* text, const char* mask, tm* fields)

cdef enum:
    MAX_TEXT_BYTES = 80
    WHOLE_BYTES = 29

cdef int64_t SECOND_NS = 1_000_000_000


cdef struct ParseState:
    const char* at  # The text ends with a zero byte, which no step goes past.
    bint has_failed
    int64_t days
    int64_t nanoseconds


cdef inline bint is_digit(char letter) noexcept nogil:
    return c'0' <= letter <= c'9'


cdef inline bint accept(ParseState* state, const char* word) noexcept nogil:
    cdef size_t index, length = strlen(word)
    for index in range(length):
        if state.at[index] != word[index]:
            return False
    state.at += length
    return True


cdef inline int64_t number(ParseState* state, int fewest, int most, int64_t highest) noexcept nogil:
    cdef int64_t value = 0
    cdef int count = 0
    while count < most and is_digit(state.at[count]):
        value = value * 10 + state.at[count] - c'0'
        count += 1
    state.at += count
    state.has_failed |= count < fewest or value > highest
    return value


cdef inline int64_t fraction_ns(ParseState* state) noexcept nogil:
    cdef const char* start
    cdef int64_t value, _
    if not (accept(state, ".") or accept(state, ",")):
        return 0
    start = state.at
    value = number(state, 0, 9, SECOND_NS)
    for _ in range(9 - (state.at - start)):
        value *= 10
    while accept(state, "0"):
        pass
    return value


cdef inline void set_date(ParseState* state, int64_t year, int64_t month, int64_t day) noexcept nogil:
    cdef bint is_leap = year % 4 == 0 and (year % 100 != 0 or year % 400 == 0)
    cdef int64_t length = 28 + is_leap if month == 2 else 30 + (month + month // 8) % 2
    state.has_failed |= not (year >= 1 and 1 <= month <= 12 and 1 <= day <= length)
    # Counting years from March puts the leap day last.
    year -= month < 3
    month = (month + 9) % 12
    state.days = 365 * year + year // 4 - year // 100 + year // 400 + (153 * month + 2) // 5 + day - 730_426


cdef inline void read_clock(ParseState* state, int64_t highest_hour) noexcept nogil:
    cdef int64_t hours = number(state, 1, 9, highest_hour), seconds, nanoseconds = 0
    cdef bint is_afternoon
    state.has_failed |= not accept(state, ":")
    seconds = 60 * number(state, 2, 2, 59)
    if accept(state, ":"):
        seconds += number(state, 2, 2, 59)
        nanoseconds = fraction_ns(state)
    accept(state, " ")
    is_afternoon = accept(state, "PM") or accept(state, "pm")
    if is_afternoon or accept(state, "AM") or accept(state, "am"):
        state.has_failed |= not 1 <= hours <= 12
        hours = hours % 12 + 12 * is_afternoon
    state.days += hours // 24
    state.nanoseconds = (hours % 24 * 3600 + seconds) * SECOND_NS + nanoseconds


cdef inline void read_zone(ParseState* state) noexcept nogil:
    cdef int64_t minutes, sign = 1 if accept(state, "+") else -1 if accept(state, "-") else 0
    if sign == 0:
        accept(state, "Z") or accept(state, "UTC")
        return
    minutes = 60 * number(state, 2, 2, 23)
    if accept(state, ":") or state.at[0]:
        minutes += number(state, 2, 2, 59)
    state.nanoseconds -= sign * minutes * 60 * SECOND_NS


cdef inline void read_instant(ParseState* state, bint is_month) noexcept nogil:
    cdef int64_t year = number(state, 4, 4, 9999), month, day = 1
    cdef const char* month_start
    if accept(state, "-") or accept(state, ".") or accept(state, "/"):
        month_start = state.at
        month = number(state, 1, 2, 12)
        if accept(state, "-") or accept(state, ".") or accept(state, "/"):
            day = number(state, 1, 2, 31)
        else:
            state.has_failed |= not (is_month and state.at - month_start == 2)
            accept(state, "m")
    else:
        month = number(state, 2, 2, 12)
        day = number(state, 2, 2, 31)
    set_date(state, year, month, day)
    if (accept(state, "D") or accept(state, "T") or accept(state, " ")) and state.at[0]:
        read_clock(state, 23)
        read_zone(state)


cdef inline void read_span(ParseState* state) noexcept nogil:
    cdef int64_t sign = -1 if accept(state, "-") else 1
    cdef const char* start = state.at
    state.days = number(state, 1, 9, SECOND_NS)
    if accept(state, " day"):  # As pandas, Python and PostgreSQL spell it.
        accept(state, "s")
        accept(state, ",")
        if accept(state, " "):
            read_clock(state, 23)
        state.has_failed |= sign < 0
    elif accept(state, "D"):
        if state.at[0]:
            read_clock(state, 23)
    else:
        state.at, state.days = start, 0
        read_clock(state, SECOND_NS)
    state.days *= sign
    state.nanoseconds *= sign


cdef void read_masked(ParseState* state, const char* text, size_t length, const char* mask) noexcept nogil:
    cdef char whole[MAX_TEXT_BYTES + 1]
    cdef size_t index
    cdef int64_t nanoseconds = 0
    cdef tm fields
    memcpy(whole, text, length + 1)
    # strptime knows no fractions, so one that follows the seconds is taken out first.
    for index in range(6, length):
        if whole[index] == c'.' and whole[index - 3] == c':' and whole[index - 6] == c':':
            state.at = text + index
            nanoseconds = fraction_ns(state)
            memmove(whole + index, state.at, strlen(state.at) + 1)
            state.has_failed |= is_digit(state.at[0])
            break
    memset(&fields, 0, sizeof(fields))
    fields.tm_mday = 1
    state.at = strptime(whole, mask, &fields)
    if state.at == NULL:
        state.at, state.has_failed = "", True
        return
    nanoseconds += fraction_ns(state)
    state.has_failed |= state.at[0] != 0 or fields.tm_year < -900 or fields.tm_sec > 59
    state.at = ""
    set_date(state, fields.tm_year + 1900, fields.tm_mon + 1, fields.tm_mday)
    state.nanoseconds = nanoseconds + SECOND_NS * (
        fields.tm_hour * 3600 + fields.tm_min * 60 + fields.tm_sec - fields.tm_gmtoff
    )


cdef inline int64_t digits(const uint8_t* text, int count) noexcept nogil:
    """Negative unless all are digits."""
    cdef int64_t value = 0
    cdef int index
    cdef bint are_digits = True
    for index in range(count):
        value = value * 10 + text[index] - c'0'
        are_digits &= is_digit(text[index])
    return value if are_digits else -1


cdef inline bint read_whole_timestamp(ParseState* state, const uint8_t* text) noexcept nogil:
    """The quick way, for 2024.01.02D09:30:00.000000000 and its ISO 8601 twin."""
    cdef int64_t hours = digits(text + 11, 2), minutes = digits(text + 14, 2), seconds = digits(text + 17, 2)
    cdef int64_t fraction = digits(text + 20, 9)
    state.has_failed = not (
        text[4] in b"-." and text[7] in b"-." and text[10] in b"DT " and text[13] == text[16] == c':'
        and text[19] == c'.' and 0 <= hours < 24 and 0 <= minutes < 60 and 0 <= seconds < 60 and fraction >= 0
    )
    set_date(state, digits(text, 4), digits(text + 5, 2), digits(text + 8, 2))
    state.nanoseconds = (hours * 3600 + minutes * 60 + seconds) * SECOND_NS + fraction
    return not state.has_failed


cdef inline void restart(ParseState* state, const char* text) noexcept nogil:
    state.at, state.has_failed, state.days, state.nanoseconds = text, False, 0, 0


def parse(const int32_t[::1] offsets, const uint8_t[::1] data, bint is_span, bint is_month, bytes mask):
    cdef Py_ssize_t count = offsets.shape[0] - 1, row, start, end
    arrays = np.zeros(count, np.int64), np.zeros(count, np.int64), np.zeros(count, np.uint8)
    cdef int64_t[::1] days = arrays[0]
    cdef int64_t[::1] nanoseconds = arrays[1]
    cdef uint8_t[::1] is_read = arrays[2]
    cdef const char* pattern = mask
    cdef char text[MAX_TEXT_BYTES + 1]
    cdef ParseState state, whole
    cdef bint may_be_whole = not is_span and not mask
    with nogil:
        for row in range(count):
            start, end = max(offsets[row], 0), min(offsets[row + 1], data.shape[0])
            if may_be_whole and end - start == WHOLE_BYTES and read_whole_timestamp(&whole, &data[start]):
                days[row], nanoseconds[row], is_read[row] = whole.days, whole.nanoseconds, True
                continue
            while start < end and data[start] == c' ':
                start += 1
            while start < end and data[end - 1] == c' ':
                end -= 1
            if not 0 < end - start <= MAX_TEXT_BYTES or memchr(&data[start], 0, end - start):
                continue
            memcpy(text, &data[start], end - start)
            text[end - start] = 0
            restart(&state, text)
            if is_span:
                read_span(&state)
            else:
                if pattern[0]:
                    read_masked(&state, text, end - start, pattern)
                if not pattern[0] or state.has_failed:
                    restart(&state, text)
                    read_instant(&state, is_month)
            if not state.has_failed and not state.at[0]:
                days[row], nanoseconds[row], is_read[row] = state.days, state.nanoseconds, True
    return arrays[0], arrays[1], arrays[2].view(np.bool_)
