# Finding update calls in what a feed sent.

from libc.stdint cimport uint8_t
from libc.string cimport memcmp

from tickcore.q._walk cimport read_i32

cdef enum:
    MESSAGE_HEAD = 8


cdef inline Py_ssize_t async_end(const uint8_t* p, Py_ssize_t at, Py_ssize_t size) noexcept nogil:
    """The offset past the IPC message at `at` if it is whole, plain and async. Otherwise negative."""
    if size - at < MESSAGE_HEAD or memcmp(p + at, b"\1\0\0\0", 4):
        return -1
    cdef Py_ssize_t end = at + read_i32(p + at + 4)
    return end if at + MESSAGE_HEAD < end <= size else -1


cdef inline Py_ssize_t after(
    const uint8_t* p, Py_ssize_t at, Py_ssize_t end, const char* expected, Py_ssize_t length
) noexcept nogil:
    """The offset past `expected`, if it is at `at`."""
    return at + length if 0 <= at <= end - length and memcmp(p + at, expected, length) == 0 else -1


cdef inline Py_ssize_t after_function(const uint8_t* p, Py_ssize_t at, Py_ssize_t end) noexcept nogil:
    """The offset of the table's name, in a call of `upd` or `.u.upd` by string or symbol."""
    at = after(p, at, end, b"\0\0\3\0\0\0", 6)
    return max(
        after(p, at, end, b"\n\0\6\0\0\0.u.upd\xf5", 13),
        after(p, at, end, b"\xf5upd\0\xf5", 6),
        after(p, at, end, b"\xf5.u.upd\0\xf5", 9),
        after(p, at, end, b"\n\0\3\0\0\0upd\xf5", 10),
    )
