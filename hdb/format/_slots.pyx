"""The hash table in kdb+'s attribute indexes."""

from libc.stdint cimport int64_t, uint64_t

import numpy as np


def hash_slots(const int64_t[::1] keys):
    """Where each key is among `keys`, by open addressing. -1 marks a free slot."""
    cdef uint64_t slot, slot_count = 2
    cdef Py_ssize_t index
    while slot_count < 2 * <uint64_t>keys.shape[0]:
        slot_count *= 2
    result = np.full(slot_count, -1, np.int64)
    cdef int64_t[::1] slots = result
    with nogil:
        for index in range(keys.shape[0]):
            slot = (<uint64_t>keys[index] * 0x9E3779B1ULL >> 11) % slot_count
            while slots[slot] >= 0:
                slot = (slot + 1) % slot_count
            slots[slot] = index
    return result
