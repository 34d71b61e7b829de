from libc.stdint cimport int32_t, int64_t, uint8_t

from tickcore.q._symbols cimport SymbolTable
from tickcore.coerce._buffers cimport ColumnBuffer, TableBuffer
from tickcore.coerce._table_buffers cimport TableBuffers

cdef enum:
    # Reasons for a rejection, continuing those in _cells.pxd.
    NOT_ROWS = -10
    TOO_MANY_COLUMNS = -11
    UNKNOWN_COLUMN = -12
    REPEATED_COLUMN = -13
    DROPPED_COLUMN = -14

    NAME_BYTES = 48
    MAX_REPEATED_BYTES = 256 << 20  # In one update.


cdef enum ListForm:  # What a list of values may be.
    ROW
    COLUMNS
    ROW_OR_COLUMNS  # Among these columns, an atom is repeated.


cdef struct Rejection:
    int32_t reason
    int32_t table
    int32_t column  # For DROPPED_COLUMN, the place in the layout.
    int32_t found  # A type code, or a count of columns.
    char name[NAME_BYTES]  # The start of a name that the schema lacks, zero-filled.


cdef class Coercer(TableBuffers):
    cdef bint stamping
    cdef int64_t timestamp_ns, timespan_ns

    # About the last call of `fit`.
    cdef readonly bint padded, stamped
    cdef bint is_plain_row  # Atoms of the schema's very types, and strings.
    cdef bint is_loose  # Repeated atoms, or many rows or dictionaries: a call could pass for any part.
    cdef int given_count
    cdef Py_ssize_t last_value  # Where the value that ends the data begins.
    cdef Rejection rejection

    cdef Py_ssize_t coerce(self, int index, const uint8_t* p, Py_ssize_t at, Py_ssize_t end) noexcept nogil

    cdef Py_ssize_t refuse(self, Py_ssize_t reason, int column, int found) noexcept nogil
    cdef Py_ssize_t coerce_any(
        self, TableBuffer* table, ListForm form, const uint8_t* p, Py_ssize_t at, Py_ssize_t end
    ) noexcept nogil
    cdef Py_ssize_t coerce_as_rows(
        self, TableBuffer* table, const uint8_t* p, Py_ssize_t at, Py_ssize_t end
    ) noexcept nogil
    cdef Py_ssize_t coerce_each(
        self, TableBuffer* table, const uint8_t* p, Py_ssize_t at, Py_ssize_t end
    ) noexcept nogil
    cdef Py_ssize_t coerce_unnamed(
        self, TableBuffer* table, int first, ListForm form, const uint8_t* p, Py_ssize_t at, Py_ssize_t end
    ) noexcept nogil
    cdef Py_ssize_t coerce_named(
        self, TableBuffer* table, ListForm form, const uint8_t* p, Py_ssize_t at, Py_ssize_t end
    ) noexcept nogil
    cdef Py_ssize_t put_values(
        self, TableBuffer* table, const int* places, ListForm form,
        const uint8_t* p, Py_ssize_t at, Py_ssize_t end
    ) noexcept nogil
    cdef Py_ssize_t put_columns(
        self, TableBuffer* table, const int* places, ListForm form,
        const uint8_t* p, Py_ssize_t at, Py_ssize_t end
    ) noexcept nogil
    cdef Py_ssize_t fill_missing(self, TableBuffer* table, bint stamp) noexcept nogil
