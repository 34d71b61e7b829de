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


cdef struct Reading:
    const char* at  # The text ends with a zero byte, which no step goes past.
    bint has_failed
    int64_t days
    int64_t nanoseconds


cdef inline bint is_digit(char letter) noexcept nogil:
    return c'0' <= letter <= c'9'


cdef inline bint accept(Reading* reading, const char* word) noexcept nogil:
    cdef size_t index, length = strlen(word)
    for index in range(length):
        if reading.at[index] != word[index]:
            return False
    reading.at += length
    return True


cdef inline int64_t number(Reading* reading, int fewest, int most, int64_t highest) noexcept nogil:
    cdef int64_t value = 0
    cdef int count = 0
    while count < most and is_digit(reading.at[count]):
        value = value * 10 + reading.at[count] - c'0'
        count += 1
    reading.at += count
    reading.has_failed |= count < fewest or value > highest
    return value


cdef inline int64_t fraction_ns(Reading* reading) noexcept nogil:
    cdef const char* start
    cdef int64_t value, _
    if not (accept(reading, ".") or accept(reading, ",")):
        return 0
    start = reading.at
    value = number(reading, 0, 9, SECOND_NS)
    for _ in range(9 - (reading.at - start)):
        value *= 10
    while accept(reading, "0"):
        pass
    return value


cdef inline void set_date(Reading* reading, int64_t year, int64_t month, int64_t day) noexcept nogil:
    cdef bint is_leap = year % 4 == 0 and (year % 100 != 0 or year % 400 == 0)
    cdef int64_t length = 28 + is_leap if month == 2 else 30 + (month + month // 8) % 2
    reading.has_failed |= not (year >= 1 and 1 <= month <= 12 and 1 <= day <= length)
    # Counting years from March puts the leap day last.
    year -= month < 3
    month = (month + 9) % 12
    reading.days = 365 * year + year // 4 - year // 100 + year // 400 + (153 * month + 2) // 5 + day - 730_426


cdef inline void read_clock(Reading* reading, int64_t highest_hour) noexcept nogil:
    cdef int64_t hours = number(reading, 1, 9, highest_hour), seconds, nanoseconds = 0
    cdef bint is_afternoon
    reading.has_failed |= not accept(reading, ":")
    seconds = 60 * number(reading, 2, 2, 59)
    if accept(reading, ":"):
        seconds += number(reading, 2, 2, 59)
        nanoseconds = fraction_ns(reading)
    accept(reading, " ")
    is_afternoon = accept(reading, "PM") or accept(reading, "pm")
    if is_afternoon or accept(reading, "AM") or accept(reading, "am"):
        reading.has_failed |= not 1 <= hours <= 12
        hours = hours % 12 + 12 * is_afternoon
    reading.days += hours // 24
    reading.nanoseconds = (hours % 24 * 3600 + seconds) * SECOND_NS + nanoseconds


cdef inline void read_zone(Reading* reading) noexcept nogil:
    cdef int64_t minutes, sign = 1 if accept(reading, "+") else -1 if accept(reading, "-") else 0
    if sign == 0:
        accept(reading, "Z") or accept(reading, "UTC")
        return
    minutes = 60 * number(reading, 2, 2, 23)
    if accept(reading, ":") or reading.at[0]:
        minutes += number(reading, 2, 2, 59)
    reading.nanoseconds -= sign * minutes * 60 * SECOND_NS


cdef inline void read_instant(Reading* reading, bint is_month) noexcept nogil:
    cdef int64_t year = number(reading, 4, 4, 9999), month, day = 1
    cdef const char* month_start
    if accept(reading, "-") or accept(reading, ".") or accept(reading, "/"):
        month_start = reading.at
        month = number(reading, 1, 2, 12)
        if accept(reading, "-") or accept(reading, ".") or accept(reading, "/"):
            day = number(reading, 1, 2, 31)
        else:
            reading.has_failed |= not (is_month and reading.at - month_start == 2)
            accept(reading, "m")
    else:
        month = number(reading, 2, 2, 12)
        day = number(reading, 2, 2, 31)
    set_date(reading, year, month, day)
    if (accept(reading, "D") or accept(reading, "T") or accept(reading, " ")) and reading.at[0]:
        read_clock(reading, 23)
        read_zone(reading)


cdef inline void read_span(Reading* reading) noexcept nogil:
    cdef int64_t sign = -1 if accept(reading, "-") else 1
    cdef const char* start = reading.at
    reading.days = number(reading, 1, 9, SECOND_NS)
    if accept(reading, " day"):  # As pandas, Python and PostgreSQL spell it.
        accept(reading, "s")
        accept(reading, ",")
        if accept(reading, " "):
            read_clock(reading, 23)
        reading.has_failed |= sign < 0
    elif accept(reading, "D"):
        if reading.at[0]:
            read_clock(reading, 23)
    else:
        reading.at, reading.days = start, 0
        read_clock(reading, SECOND_NS)
    reading.days *= sign
    reading.nanoseconds *= sign


cdef void read_masked(Reading* reading, const char* text, size_t length, const char* mask) noexcept nogil:
    cdef char whole[MAX_TEXT_BYTES + 1]
    cdef size_t index
    cdef int64_t nanoseconds = 0
    cdef tm fields
    memcpy(whole, text, length + 1)
    # strptime knows no fractions, so one that follows the seconds is taken out first.
    for index in range(6, length):
        if whole[index] == c'.' and whole[index - 3] == c':' and whole[index - 6] == c':':
            reading.at = text + index
            nanoseconds = fraction_ns(reading)
            memmove(whole + index, reading.at, strlen(reading.at) + 1)
            reading.has_failed |= is_digit(reading.at[0])
            break
    memset(&fields, 0, sizeof(fields))
    fields.tm_mday = 1
    reading.at = strptime(whole, mask, &fields)
    if reading.at == NULL:
        reading.at, reading.has_failed = "", True
        return
    nanoseconds += fraction_ns(reading)
    reading.has_failed |= reading.at[0] != 0 or fields.tm_year < -900 or fields.tm_sec > 59
    reading.at = ""
    set_date(reading, fields.tm_year + 1900, fields.tm_mon + 1, fields.tm_mday)
    reading.nanoseconds = nanoseconds + SECOND_NS * (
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


cdef inline bint read_whole_timestamp(Reading* reading, const uint8_t* text) noexcept nogil:
    """The quick way, for 2024.01.02D09:30:00.000000000 and its ISO 8601 twin."""
    cdef int64_t hours = digits(text + 11, 2), minutes = digits(text + 14, 2), seconds = digits(text + 17, 2)
    cdef int64_t fraction = digits(text + 20, 9)
    reading.has_failed = not (
        text[4] in b"-." and text[7] in b"-." and text[10] in b"DT " and text[13] == text[16] == c':'
        and text[19] == c'.' and 0 <= hours < 24 and 0 <= minutes < 60 and 0 <= seconds < 60 and fraction >= 0
    )
    set_date(reading, digits(text, 4), digits(text + 5, 2), digits(text + 8, 2))
    reading.nanoseconds = (hours * 3600 + minutes * 60 + seconds) * SECOND_NS + fraction
    return not reading.has_failed


cdef inline void restart(Reading* reading, const char* text) noexcept nogil:
    reading.at, reading.has_failed, reading.days, reading.nanoseconds = text, False, 0, 0


def parse(const int32_t[::1] offsets, const uint8_t[::1] data, bint is_span, bint is_month, bytes mask):
    cdef Py_ssize_t count = offsets.shape[0] - 1, row, start, end
    arrays = np.zeros(count, np.int64), np.zeros(count, np.int64), np.zeros(count, np.uint8)
    cdef int64_t[::1] days = arrays[0]
    cdef int64_t[::1] nanoseconds = arrays[1]
    cdef uint8_t[::1] is_read = arrays[2]
    cdef const char* pattern = mask
    cdef char text[MAX_TEXT_BYTES + 1]
    cdef Reading reading, whole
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
            restart(&reading, text)
            if is_span:
                read_span(&reading)
            else:
                if pattern[0]:
                    read_masked(&reading, text, end - start, pattern)
                if not pattern[0] or reading.has_failed:
                    restart(&reading, text)
                    read_instant(&reading, is_month)
            if not reading.has_failed and not reading.at[0]:
                days[row], nanoseconds[row], is_read[row] = reading.days, reading.nanoseconds, True
    return arrays[0], arrays[1], arrays[2].view(np.bool_)
