"""Hands a column's buffer to Python, and takes it back when Python is done: new pages are slow to touch."""

cimport cython
from cpython.buffer cimport PyBuffer_FillInfo
from libc.stdlib cimport free

cdef enum:
    LEAST_UNCOPIED_BYTES = 65536


@cython.no_gc
cdef class _OwnedArray:
    cdef BufferRecycler recycler
    cdef uint8_t* start
    cdef Py_ssize_t size, capacity

    def __getbuffer__(self, Py_buffer* view, int flags):
        PyBuffer_FillInfo(view, self, self.start, self.size, False, flags)

    def __dealloc__(self):
        if self.start:
            free(self.recycler.spare)
            self.recycler.spare, self.recycler.spare_capacity = self.start, self.capacity


cdef class BufferRecycler:
    """Serves one buffer, and keeps at most one spare for it."""

    def __dealloc__(self):
        free(self.spare)

    cdef object take(self, uint8_t** start, Py_ssize_t* capacity, Py_ssize_t size):
        """The first `size` bytes: copied if few. Otherwise the buffer itself, for the spare or for NULL."""
        if size < LEAST_UNCOPIED_BYTES:
            return bytearray((<char*>start[0])[:size])
        cdef _OwnedArray array = _OwnedArray()
        array.recycler, array.start, array.size, array.capacity = self, start[0], size, capacity[0]
        start[0], self.spare = self.spare, NULL
        if start[0]:
            capacity[0] = self.spare_capacity
        return array
