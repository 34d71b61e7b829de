from libc.stdint cimport uint8_t


cdef class BufferRecycler:
    cdef uint8_t* spare
    cdef Py_ssize_t spare_capacity

    cdef object take(self, uint8_t** start, Py_ssize_t* capacity, Py_ssize_t size)
