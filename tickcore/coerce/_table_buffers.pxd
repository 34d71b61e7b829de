from libc.stdint cimport uint8_t

from tickcore.q._symbols cimport SymbolTable
from tickcore.coerce._buffers cimport TableBuffer

cdef enum:
    MAX_COLUMNS = 4096


cdef class TableBuffers:
    cdef readonly SymbolTable symbols
    cdef SymbolTable table_names
    cdef list column_names, recyclers
    cdef TableBuffer* tables
    cdef int table_count

    # Where the last update went, and how many rows it added.
    cdef int last_table
    cdef readonly Py_ssize_t row_count

    cdef int find_table(self, const uint8_t* name, Py_ssize_t length) noexcept nogil
    cdef void drop_last(self) noexcept nogil
    cdef TableBuffer* table_at(self, int index) except NULL
