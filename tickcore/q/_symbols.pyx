"""Numbers symbols in order of first appearance."""

cimport cython
from libc.stdlib cimport free, malloc, realloc
from libc.string cimport memcmp, memcpy, memset

import os

import numpy as np

cdef uint64_t SECRET = int.from_bytes(os.urandom(8))


cdef inline uint64_t key_of(const uint8_t* text, Py_ssize_t length) noexcept nogil:
    cdef uint64_t key = 0, word
    cdef Py_ssize_t at
    if length <= 8:
        for at in range(length):
            key |= <uint64_t>text[at] << (8 * at)
        return key
    key = SECRET
    for at in range(0, length, 8):
        memcpy(&word, text + min(at, length - 8), 8)
        key = spread(key ^ word)
        key = spread(key ^ key >> 32)
        key ^= key >> 32
    return key


cdef inline Slot* slot_of(
    SymbolTable table, uint64_t key, const uint8_t* text, Py_ssize_t length
) noexcept nogil:
    """The name's slot, or the free one where it belongs."""
    cdef uint64_t at = home_of(table, key, table.shift)
    cdef Slot* slot = table.slots + at
    while slot.code >= 0:
        if slot.key == key and slot.length == length and (
            length <= 8 or memcmp(table.text + table.starts[slot.code], text, length) == 0
        ):
            break
        at = (at + 1) & (<uint64_t>-1 >> table.shift)
        slot = table.slots + at
    return slot


@cython.final
cdef class SymbolTable:
    """One thread at a time."""

    def __cinit__(self):
        self.shift, self.secret = 61, SECRET
        if not self.grow():
            raise MemoryError
        self.starts[0] = 0

    def __dealloc__(self):
        free(self.slots)
        free(self.text)
        free(self.starts)

    def __len__(self):
        return self.count

    cdef int32_t intern(self, const uint8_t* text, Py_ssize_t length) noexcept nogil:
        """The name's code, or -1 if there is no memory for it."""
        cdef uint64_t key = key_of(text, length)
        cdef Slot* slot = slot_of(self, key, text, length)
        if slot.code >= 0:
            return slot.code
        if <uint64_t>self.count * 2 > <uint64_t>-1 >> self.shift:
            return self.intern(text, length) if self.grow() else -1
        if not self.store(text, length):
            return -1
        slot[0] = Slot(key, length, self.count - 1)
        return slot.code

    cdef bint store(self, const uint8_t* text, Py_ssize_t length) noexcept nogil:
        cdef Py_ssize_t start = self.starts[self.count], end = start + length + 1
        cdef uint8_t* larger
        if end > self.text_capacity:
            larger = <uint8_t*>realloc(self.text, 2 * end)
            if not larger:
                return False
            self.text, self.text_capacity = larger, 2 * end
        memcpy(self.text + start, text, length)
        self.text[end - 1] = 0
        self.count += 1
        self.starts[self.count] = end
        return True

    cdef bint grow(self) noexcept nogil:
        cdef int shift = self.shift - 1
        cdef uint64_t size = 1ULL << (64 - shift), old, at
        cdef int64_t* starts = <int64_t*>realloc(self.starts, (size // 2 + 1) * sizeof(int64_t))
        if not starts:
            return False
        self.starts = starts
        cdef Slot* slots = <Slot*>malloc(size * sizeof(Slot))
        if not slots:
            return False
        memset(slots, 0xFF, size * sizeof(Slot))
        for old in range(size // 2 if self.slots else 0):
            if self.slots[old].code >= 0:
                at = home_of(self, self.slots[old].key, shift)
                while slots[at].code >= 0:
                    at = (at + 1) & (size - 1)
                slots[at] = self.slots[old]
        free(self.slots)
        self.slots, self.shift = slots, shift
        return True

    cdef int32_t find(self, const uint8_t* text, Py_ssize_t length) noexcept nogil:
        """The name's code, or -1 if it has none."""
        return slot_of(self, key_of(text, length), text, length).code

    def names(self, Py_ssize_t start=0):
        """The names with codes from `start` on."""
        cdef Py_ssize_t code
        return [
            (<char*>self.text)[self.starts[code]:self.starts[code + 1] - 1]
            for code in range(max(start, 0), self.count)
        ]

    def add(self, names):
        """The code of each name, numbering those that are new."""
        codes = np.empty(len(names), np.int32)
        cdef int32_t[::1] out = codes
        cdef Py_ssize_t row
        cdef bytes name
        for row, name in zip(range(out.shape[0]), names):
            out[row] = self.intern(name, len(name))
            if out[row] < 0:
                raise MemoryError
        return codes
