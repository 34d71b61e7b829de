from libc.stdint cimport int32_t, int64_t, uint8_t
from libc.string cimport memcpy


cdef struct Record:
    Py_ssize_t table  # Position in the schema.
    Py_ssize_t row_count
    Py_ssize_t columns_at  # Offset of the general list of columns, which ends the record.
    Py_ssize_t end


cdef class RecordBuffer:
    cdef uint8_t* data
    cdef Py_ssize_t size, capacity

    cdef uint8_t* extend(self, Py_ssize_t length) except NULL
    cdef int put(self, const void* source, Py_ssize_t length) except -1
    cdef bytes take(self)


cdef class TableLayout:
    cdef readonly str name
    cdef readonly bytes raw_name
    cdef bytes qtypes, column_names, bare_head, named_head
    cdef Py_ssize_t position, column_count, sym_column, log_kind
    cdef bint is_window


cdef class Chunk:
    cdef readonly bytes records
    cdef readonly dict row_counts
    cdef readonly Py_ssize_t record_count
    cdef Py_ssize_t log_kind
    cdef bytes index
    cdef list layouts

    cdef Chunk part(self, Py_ssize_t log_kind)


cdef Chunk chunk_of(bytes records, bytes index, list layouts)


cdef inline void write_vector_head(uint8_t* out, uint8_t qtype, int32_t count) noexcept nogil:
    out[0], out[1] = qtype, 0
    memcpy(out + 2, &count, 4)
