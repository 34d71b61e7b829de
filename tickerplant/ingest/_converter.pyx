"""Gathers in a fitter the updates that need converting, or that have the columns of an earlier schema."""

cimport cython
from libc.stdint cimport int32_t, uint8_t

from tickcore.q._walk cimport text_end
from tickcore.coerce._coerce cimport Coercer
from tickerplant.ingest._calls cimport MESSAGE_HEAD, after_function, async_end
from tickerplant.ingest._chunks cimport RecordBuffer


@cython.final
cdef class Converter:
    """`windows` and `earlier` go by the fitter's table indexes. `earlier` has arguments for `set_places`."""

    cdef Coercer coercer
    cdef frozenset windows
    cdef list earlier
    cdef RecordBuffer order

    def __cinit__(self, Coercer coercer not None, frozenset windows not None, list earlier not None):
        self.coercer, self.windows, self.earlier = coercer, windows, earlier
        self.order = RecordBuffer()

    def take_frames(self, const uint8_t[::1] data not None):
        """Take whole, plain, async IPC messages until one is no fit update. Returns the bytes taken."""
        cdef const uint8_t* p = &data[0]
        cdef Py_ssize_t at = 0, end
        while (end := async_end(p, at, data.shape[0])) > 0 and self.fit_call(p, at + MESSAGE_HEAD, end):
            at = end
        return at

    def take_call(self, const uint8_t[::1] data not None):
        """Take one message's body, or return False."""
        return self.fit_call(&data[0], 0, data.shape[0])

    def take_data(self, bytes table not None, const uint8_t[::1] data not None):
        """Take an update's last argument, even for a window, or return False."""
        cdef int index = self.coercer.find_table(table, len(table))
        return index >= 0 and self.fit_data(index, &data[0], 0, data.shape[0])

    def take_order(self):
        """For each row of the calls taken since the last time, the index of its table, as an int32."""
        return self.order.take()

    cdef bint fit_call(self, const uint8_t* p, Py_ssize_t at, Py_ssize_t end) except -1:
        at = after_function(p, at, end)
        cdef Py_ssize_t data_at = text_end(p, at, end) if at >= 0 else at
        cdef int index = self.coercer.find_table(p + at, data_at - at - 1) if data_at >= 0 else -1
        if index < 0 or index in self.windows or not self.fit_data(index, p, data_at, end):
            return False
        cdef int32_t* order = <int32_t*>self.order.extend(self.coercer.row_count * sizeof(int32_t))
        cdef Py_ssize_t row
        for row in range(self.coercer.row_count):
            order[row] = index
        return True

    cdef bint fit_data(self, int index, const uint8_t* p, Py_ssize_t at, Py_ssize_t end) except -1:
        if self.fit_whole(index, p, at, end):
            return True
        try:
            for places in self.earlier[index]:
                self.coercer.set_places(index, places)
                if self.fit_whole(index, p, at, end):
                    return True
            return False
        finally:
            self.coercer.set_places(index, list(range(self.coercer.tables[index].column_count)))

    cdef bint fit_whole(self, int index, const uint8_t* p, Py_ssize_t at, Py_ssize_t end) noexcept:
        if self.coercer.coerce(index, p, at, end) == end and not self.coercer.padded:
            return True
        self.coercer.drop_last()
        return False
