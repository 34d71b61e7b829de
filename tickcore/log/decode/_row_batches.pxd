# One-row records of one table, a batch at a time: first where each starts, then column by column.
# That makes short, tight loops, and lets the symbols' slots load while other work goes on.

from libc.stdint cimport int32_t, uint8_t, uint64_t
from libc.string cimport memcpy

from tickcore.q._symbols cimport SymbolTable, intern_text, prefetch_text
from tickcore.q._walk cimport CHAR, LIST, SYMBOL, VECTOR_HEAD, read_i32
from tickcore.coerce._buffers cimport ColumnBuffer, TableBuffer
from tickcore.coerce._cells cimport put_item

cdef enum:
    MAX_BATCH_ROWS = 128
    MAX_VARYING = 16  # Symbol and string columns.


cdef inline uint64_t word_at(const uint8_t* p) noexcept nogil:
    cdef uint64_t word
    memcpy(&word, p, 8)
    return word


cdef inline bint same_head(const uint8_t* first, const uint8_t* second, Py_ssize_t size) noexcept nogil:
    """`size` is at least 16."""
    cdef uint64_t difference = word_at(first + size - 8) ^ word_at(second + size - 8)
    cdef Py_ssize_t at = 16
    difference |= (word_at(first) ^ word_at(second)) | (word_at(first + 8) ^ word_at(second + 8))
    while at < size - 8:
        difference |= word_at(first + at) ^ word_at(second + at)
        at += 8
    return not difference


cdef inline int find_starts(
    SymbolTable symbols, TableBuffer* table, const uint8_t* head, Py_ssize_t head_size,
    const uint8_t* p, Py_ssize_t at, Py_ssize_t end, Py_ssize_t* starts, int limit,
) noexcept nogil:
    """Count records that have this head and are followed by it, if their values are of the schema's types."""
    cdef Py_ssize_t gaps[MAX_VARYING + 1]  # Bytes before each value that varies in size, and after the last.
    cdef bint is_symbol[MAX_VARYING]
    cdef int count = 0, varying = 0, place
    gaps[0] = head_size
    for place in range(table.column_count):
        if table.columns[place].qtype != SYMBOL and table.columns[place].qtype != LIST:
            gaps[varying] += 1 + table.columns[place].width
        elif varying == MAX_VARYING:
            return 0
        else:
            is_symbol[varying] = table.columns[place].qtype == SYMBOL
            varying += 1
            gaps[varying] = 0
    while end - at >= head_size and same_head(head, p + at, head_size):
        starts[count] = at
        if count == limit:
            return count
        for place in range(varying):
            at += gaps[place]
            if end - at < VECTOR_HEAD:
                return count
            if is_symbol[place]:
                at = prefetch_text(symbols, p, at + 1, end)
            else:
                at = at + VECTOR_HEAD + read_i32(p + at + 2) if read_i32(p + at + 2) >= 0 else -1
            if at < 0:
                return count
        at += gaps[varying]
        count += 1
    return max(count - 1, 0)


cdef inline int copy_atoms(
    uint8_t* out, int width, uint8_t code, const uint8_t* p, Py_ssize_t* cursors, Py_ssize_t shift, int count
) noexcept nogil:
    cdef int row
    cdef const uint8_t* atom
    for row in range(count):
        atom = p + shift + cursors[row]
        if atom[0] != code:
            return row
        memcpy(out + row * width, atom + 1, width)
    return count


cdef inline int put_varying(
    SymbolTable symbols, ColumnBuffer* column, Py_ssize_t first_row,
    const uint8_t* p, Py_ssize_t end, Py_ssize_t* cursors, Py_ssize_t shift, int count,
) noexcept nogil:
    cdef int row
    cdef int32_t* codes = <int32_t*>column.values + first_row
    cdef bint is_symbol = column.qtype == SYMBOL
    cdef Py_ssize_t at
    for row in range(count):
        at = cursors[row] + shift
        if is_symbol:
            at = intern_text(symbols, p, at + 1, end, codes + row) if p[at] == 256 - SYMBOL else -1
        else:
            at = put_item(column, first_row + row, p, at, end) if p[at] == CHAR else -1
        if at < 0:
            return row
        cursors[row] = at
    return count


cdef inline int append_row_batch(
    SymbolTable symbols, TableBuffer* table, const uint8_t* head, Py_ssize_t head_size,
    const uint8_t* p, Py_ssize_t* at, Py_ssize_t end, Py_ssize_t limit,
) noexcept nogil:
    """Append up to `limit` records whose bytes before the first value are `head`, and move `at` past them."""
    cdef Py_ssize_t starts[MAX_BATCH_ROWS + 1]
    cdef Py_ssize_t cursors[MAX_BATCH_ROWS]
    cdef Py_ssize_t shift = head_size
    cdef ColumnBuffer* column
    cdef uint8_t* out
    cdef int place, count = min(limit, <Py_ssize_t>MAX_BATCH_ROWS, table.capacity - table.row_count)
    if count <= 0:
        return 0
    count = find_starts(symbols, table, head, head_size, p, at[0], end, starts, count)
    memcpy(cursors, starts, count * sizeof(Py_ssize_t))
    for place in range(table.column_count):
        column = table.columns + place
        if column.qtype == SYMBOL or column.qtype == LIST:
            count, shift = put_varying(symbols, column, table.row_count, p, end, cursors, shift, count), 0
            continue
        out = column.values + table.row_count * column.width
        # A constant width lets the compiler copy with one load and one store.
        if column.width == 8:
            count = copy_atoms(out, 8, -column.qtype, p, cursors, shift, count)
        elif column.width == 4:
            count = copy_atoms(out, 4, -column.qtype, p, cursors, shift, count)
        elif column.width == 1:
            count = copy_atoms(out, 1, -column.qtype, p, cursors, shift, count)
        else:
            count = copy_atoms(out, column.width, -column.qtype, p, cursors, shift, count)
        shift += 1 + column.width
    if count:
        at[0] = starts[count]
        table.row_count += count
    return count
