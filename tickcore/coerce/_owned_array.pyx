"""Hands a column's buffer to Python, and takes it back when Python is done: new pages are slow to touch."""

cimport cython
from cpython.buffer cimport PyBuffer_FillInfo
from libc.stdlib cimport free

cdef enum:
    LEAST_LENT_BYTES = 65536


@cython.no_gc
cdef class _Loan:
    cdef Lender lender
    cdef uint8_t* start
    cdef Py_ssize_t size, capacity

    def __getbuffer__(self, Py_buffer* view, int flags):
        PyBuffer_FillInfo(view, self, self.start, self.size, False, flags)

    def __dealloc__(self):
        if self.start:
            free(self.lender.spare)
            self.lender.spare, self.lender.spare_capacity = self.start, self.capacity


cdef class Lender:
    """Serves one buffer, and keeps at most one spare for it."""

    def __dealloc__(self):
        free(self.spare)

    cdef object take(self, uint8_t** start, Py_ssize_t* capacity, Py_ssize_t size):
        """The first `size` bytes: copied if few. Otherwise the buffer itself, for the spare or for NULL."""
        if size < LEAST_LENT_BYTES:
            return bytearray((<char*>start[0])[:size])
        cdef _Loan loan = _Loan()
        loan.lender, loan.start, loan.size, loan.capacity = self, start[0], size, capacity[0]
        start[0], self.spare = self.spare, NULL
        if start[0]:
            capacity[0] = self.spare_capacity
        return loan
