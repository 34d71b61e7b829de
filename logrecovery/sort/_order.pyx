"""Keeps a growing list of names in order, at a cost that follows the new names more than the old."""

from libc.stdint cimport int32_t, int64_t, uint8_t, uint64_t
from libc.stdlib cimport qsort
from libc.string cimport memcmp

import numpy as np


cdef struct Entry:
    uint64_t prefix  # The first 8 bytes, zero-filled, as a number that sorts as they do.
    const uint8_t* text
    int32_t length
    int32_t position


cdef int compare(const void* first, const void* second) noexcept nogil:
    cdef const Entry* one = <const Entry*>first
    cdef const Entry* other = <const Entry*>second
    if one.prefix != other.prefix:
        return -1 if one.prefix < other.prefix else 1
    return memcmp(one.text, other.text, min(one.length, other.length)) or one.length - other.length


def sorted_positions(list names not None, Py_ssize_t start):
    """The positions from `start` on, sorted by name. Another thread may add to `names` meanwhile."""
    cdef Py_ssize_t index, at, count = len(names) - start
    cdef uint8_t[::1] memory = np.zeros(count * sizeof(Entry), np.uint8)
    cdef Entry* entries = <Entry*>&memory[0]
    cdef bytes name
    for index in range(count):
        name = names[start + index]
        entries[index] = Entry(0, name, len(name), start + index)
        for at in range(min(len(name), 8)):
            entries[index].prefix |= <uint64_t>entries[index].text[at] << (56 - 8 * at)
    result = np.empty(count, np.int32)
    cdef int32_t[::1] positions = result
    with nogil:
        qsort(entries, count, sizeof(Entry), compare)
        for index in range(count):
            positions[index] = entries[index].position
    return result


def places_among(list names not None, const int32_t[::1] order, const int32_t[::1] fresh):
    """Where in `order` each of `fresh` belongs. Both hold positions in `names`, sorted by name."""
    result = np.empty(fresh.shape[0], np.int64)
    cdef int64_t[::1] places = result
    cdef Py_ssize_t index, low = 0, high, middle, stride, count = order.shape[0]
    for index in range(fresh.shape[0]):
        name, stride = names[fresh[index]], count // fresh.shape[0] + 1
        while low + stride <= count and names[order[low + stride - 1]] < name:
            low, stride = low + stride, 2 * stride
        high = min(low + stride - 1, count)
        while low < high:
            middle = (low + high) // 2
            if names[order[middle]] < name:
                low = middle + 1
            else:
                high = middle
        places[index] = low
    return result
