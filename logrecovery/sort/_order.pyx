"""Keeps a growing list of names in order, at a cost that follows the new names more than the old."""

from libc.stdint cimport int32_t, int64_t

import numpy as np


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
