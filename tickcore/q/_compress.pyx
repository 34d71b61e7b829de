"""kdb+'s IPC compression, which compressed files also use as algorithm 1.

The stream is groups of a control byte and eight items, lowest bit first. A clear bit is a literal byte. A set
bit is `h, n`: copy n + 2 bytes from the last place where two neighbouring bytes XORed to `h`.
"""

from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize
from libc.stdint cimport uint8_t
from libc.string cimport memset

from tickcore.errors import DataError

cdef enum:
    LONGEST_COPY = 257
    LARGEST_GROUP = 17


cdef Py_ssize_t pack(const uint8_t* body, Py_ssize_t size, uint8_t* out, Py_ssize_t room) noexcept nogil:
    cdef Py_ssize_t[256] seen
    cdef Py_ssize_t at = 0, written = 0, control = 0, waiting = -1, source, length, longest
    cdef uint8_t bit = 0, pair = 0, waiting_pair = 0
    memset(seen, 0xFF, sizeof(seen))
    while at < size:
        if not bit:
            if written + LARGEST_GROUP > room:
                return -1
            control, bit = written, 1
            out[control] = 0
            written += 1
        source = -1
        if at + 3 <= size:
            pair = body[at] ^ body[at + 1]
            source = seen[pair]
        # The decoder learns a literal's pair only when the next byte arrives.
        if waiting >= 0:
            seen[waiting_pair] = waiting
            waiting = -1
        if source < 0 or body[source] != body[at]:
            waiting, waiting_pair = at, pair
            out[written] = body[at]
            written += 1
            at += 1
        else:
            seen[pair] = at
            length, longest = 2, min(LONGEST_COPY, size - at)
            while length < longest and body[source + length] == body[at + length]:
                length += 1
            out[control] |= bit
            out[written], out[written + 1] = pair, length - 2
            written += 2
            at += length
        bit <<= 1
    return written


cdef bint unpack(const uint8_t* data, Py_ssize_t end, uint8_t* out, Py_ssize_t size) noexcept nogil:
    cdef Py_ssize_t[256] seen
    cdef Py_ssize_t at = 0, written = 0, noted = 0, source, length, known, i
    cdef uint8_t bit = 0, control = 0
    memset(seen, 0xFF, sizeof(seen))
    while written < size:
        if not bit and at < end:
            control, bit = data[at], 1
            at += 1
        if end - at < (2 if control & bit else 1):
            return False
        if control & bit:
            source, length = seen[data[at]], data[at + 1] + 2
            at += 2
            if source < 0 or length > size - written:
                return False
            for i in range(length):
                out[written + i] = out[source + i]
            known = written + 2
        else:
            out[written] = data[at]
            at += 1
            length, known = 1, written + 1
        written += length
        while noted + 1 < known:
            seen[out[noted] ^ out[noted + 1]] = noted
            noted += 1
        if control & bit:
            noted = written
        bit <<= 1
    return True


def compress(const uint8_t[::1] body):
    """The compressed form of `body`, or None unless that halves it."""
    cdef Py_ssize_t room = body.shape[0] // 2, written
    result = PyBytes_FromStringAndSize(NULL, room)
    cdef uint8_t* out = <uint8_t*>PyBytes_AS_STRING(result)
    with nogil:
        written = pack(&body[0], body.shape[0], out, room)
    return result[:written] if written > 0 else None


def decompress(const uint8_t[::1] data, Py_ssize_t size_bytes):
    """The `size_bytes` that `data` stands for."""
    cdef bint whole
    cdef uint8_t* out
    if 0 <= size_bytes <= data.shape[0] * LONGEST_COPY // 2:
        result = PyBytes_FromStringAndSize(NULL, size_bytes)
        out = <uint8_t*>PyBytes_AS_STRING(result)
        with nogil:
            whole = unpack(&data[0], data.shape[0], out, size_bytes)
        if whole:
            return result
    raise DataError(f"{data.shape[0]} compressed bytes do not expand to the {size_bytes} that they declare")
