"""Coerces the data of an update, in any of its forms, to a table's columns, and appends it to their buffers.

A general list is read as one row or as columns if it can be, and only otherwise as a list of rows or of
dictionaries. It is columns if it has a vector where the schema has a typed column.
"""

from libc.stdint cimport int8_t
from libc.string cimport memcmp, memcpy, memset

from tickcore.q._symbols cimport NO_MEMORY, intern_text
from tickcore.q._walk cimport (
    CHAR, DICTIONARY, INVALID, LAST_VECTOR, LIST, MAX_ATTRIBUTE, SHORT, SORTED_DICTIONARY, SYMBOL, TABLE,
    VECTOR_HEAD, read_i32, skip_value, text_end, width_of,
)
from tickcore.coerce._buffers cimport reserve_row, reserve_rows
from tickcore.coerce._cells cimport (
    LOSSY, REJECTED, TOO_LARGE, UNEQUAL_LENGTHS, UNSTORABLE, WRONG_TYPE, is_atom, put_bare, put_cell,
    put_item, put_nulls, put_repeated, put_vector, vector_count,
)
from tickcore.coerce._convert cimport TIME, TIMESPAN, TIMESTAMP
from tickcore.coerce._update_forms cimport holds_dictionaries, holds_rows, is_rectangle
from tickcore.coerce._table_buffers cimport MAX_COLUMNS

REASONS = {
    WRONG_TYPE: "type", LOSSY: "lossy", UNEQUAL_LENGTHS: "length", UNSTORABLE: "unstorable",
    NOT_ROWS: "form", TOO_MANY_COLUMNS: "too many", UNKNOWN_COLUMN: "unknown",
    REPEATED_COLUMN: "repeated", DROPPED_COLUMN: "dropped", TOO_LARGE: "too large",
}


cdef inline int type_of(int8_t code) noexcept nogil:
    return -code if code < 0 else code


cdef inline bint takes_stamp(TableBuffer* table) noexcept nogil:
    cdef int qtype = table.columns[0].qtype
    return qtype == TIMESTAMP or qtype == TIMESPAN or qtype == TIME


cdef inline Py_ssize_t put_exact_row(
    SymbolTable symbols, TableBuffer* table, const uint8_t* p, Py_ssize_t at, Py_ssize_t end
) noexcept nogil:
    """The commonest data of all: an atom of its very type, or a string, for each column. Else negative."""
    cdef ColumnBuffer* column = table.columns
    cdef ColumnBuffer* last = column + table.column_count
    cdef Py_ssize_t row = table.row_count
    while column < last:
        if at < 0 or end - at <= 8:
            return REJECTED
        if column.qtype == LIST:
            if p[at] != CHAR or column == table.columns:
                return REJECTED
            at = put_item(column, row, p, at, end)
        elif -<int8_t>p[at] != column.qtype:
            return REJECTED
        elif column.width == 8:
            memcpy(column.values + row * 8, p + at + 1, 8)
            at += 9
        elif column.qtype == SYMBOL:
            at = intern_text(symbols, p, at + 1, end, <int32_t*>column.values + row)
        elif column.width == 4:
            memcpy(column.values + row * 4, p + at + 1, 4)
            at += 5
        else:
            at = put_bare(symbols, column, row, column.qtype, p, at + 1, end)
        column += 1
    return at


cdef inline int find_column(
    TableBuffer* table, int guess, const uint8_t* name, Py_ssize_t length
) noexcept nogil:
    cdef int step, index
    for step in range(table.column_count):
        index = (guess + step) % table.column_count
        if table.columns[index].name_length == length and not memcmp(table.columns[index].name, name, length):
            return index
    return -1


cdef inline bint starts_columns(
    TableBuffer* table, const int* places, const uint8_t* p, Py_ssize_t at, Py_ssize_t end
) noexcept nogil:
    """Whether the list at `at` has no atom, up to and including its first typed column."""
    cdef int place, count = read_i32(p + at + 2)
    at += VECTOR_HEAD
    for place in range(count):
        if at < 0 or at >= end or p[at] > LAST_VECTOR:
            return False
        if table.columns[places[place]].qtype != LIST:
            return True
        at = skip_value(p, at, end, 0)
    return True


cdef inline bint is_surely_column(ColumnBuffer* column, int qtype, Py_ssize_t length) noexcept nogil:
    """Beside atoms, a string or `()` is likelier a mistake in one row, which must not be copied or lost."""
    return length == 1 or (qtype != CHAR and (length > 1 or qtype == column.qtype))


cdef class Coercer(TableBuffers):
    """One thread at a time."""

    cdef Py_ssize_t coerce(self, int index, const uint8_t* p, Py_ssize_t at, Py_ssize_t end) noexcept nogil:
        """Append the data at `at` and return the offset past it, or a negative status and append nothing."""
        cdef TableBuffer* table = self.tables + index
        cdef Py_ssize_t after = REJECTED
        self.last_table, self.padded, self.stamped, self.is_loose = index, False, False, False
        if not reserve_row(table):
            after = NO_MEMORY
        elif end - at > VECTOR_HEAD and table.in_order and not (p[at] | p[at + 1]):
            if read_i32(p + at + 2) == table.column_count:
                after = put_exact_row(self.symbols, table, p, at + VECTOR_HEAD, end)
                self.row_count, self.last_value = 1, -1
        self.is_plain_row = after >= 0
        if after < 0 and after != NO_MEMORY:
            after = self.coerce_any(table, ROW_OR_COLUMNS, p, at, end)
            if after == REJECTED and p[at] == LIST:
                after = self.coerce_as_rows(table, p, at, end)
        if after < 0:
            self.row_count = 0
        table.row_count += self.row_count
        return after

    cdef Py_ssize_t refuse(self, Py_ssize_t reason, int column, int found) noexcept nogil:
        memset(&self.rejection, 0, sizeof(Rejection))
        self.rejection.reason, self.rejection.table = reason, self.last_table
        self.rejection.column, self.rejection.found = column, found
        return reason if reason > REJECTED else <Py_ssize_t>REJECTED

    cdef Py_ssize_t coerce_any(
        self, TableBuffer* table, ListForm form, const uint8_t* p, Py_ssize_t at, Py_ssize_t end
    ) noexcept nogil:
        if at >= end:
            return self.refuse(SHORT, 0, 0)
        self.row_count, self.last_value = -1, -1
        if p[at] == TABLE or p[at] == DICTIONARY or p[at] == SORTED_DICTIONARY:
            return self.coerce_named(table, form, p, at, end)
        if p[at] > LAST_VECTOR:
            return self.refuse(NOT_ROWS, 0, <int8_t>p[at])
        cdef Py_ssize_t count = vector_count(p, at, end), after
        if count < 0:
            return self.refuse(count, 0, 0)
        if count > table.layout_count:
            return self.refuse(TOO_MANY_COLUMNS, 0, count)
        if not (self.stamping and count == table.layout_count - 1 and count and takes_stamp(table)):
            return self.coerce_unnamed(table, 0, form, p, at, end)
        after = self.coerce_unnamed(table, 1, form, p, at, end)
        if after == REJECTED and p[at] == LIST and TIMESTAMP <= type_of(p[at + VECTOR_HEAD]) <= TIME:
            self.row_count = -1
            return self.coerce_unnamed(table, 0, form, p, at, end)
        return after

    cdef Py_ssize_t coerce_as_rows(
        self, TableBuffer* table, const uint8_t* p, Py_ssize_t at, Py_ssize_t end
    ) noexcept nogil:
        """The list at `at` is neither one row nor columns. That rejection stands unless it looks like rows.

        Rows of like atoms look just like columns, so they are taken only if there are too many for columns.
        Otherwise columns with one bad value could be logged transposed.
        """
        cdef Rejection as_columns = self.rejection
        cdef Py_ssize_t after
        if skip_value(p, at, end, 0) < 0:
            return REJECTED
        if holds_dictionaries(p, at, end) or holds_rows(p, at, end):
            return self.coerce_each(table, p, at, end)
        if read_i32(p + at + 2) > max(table.layout_count, table.column_count) and is_rectangle(p, at, end):
            after = self.coerce_each(table, p, at, end)
            if after == NO_MEMORY or (after >= 0 and not self.padded):
                return after
        self.rejection = as_columns
        return REJECTED

    cdef Py_ssize_t coerce_each(
        self, TableBuffer* table, const uint8_t* p, Py_ssize_t at, Py_ssize_t end
    ) noexcept nogil:
        """Each item of the general list at `at` as one row."""
        cdef Py_ssize_t first_row = table.row_count, count = read_i32(p + at + 2)
        cdef bint padded = False
        at += VECTOR_HEAD
        while at >= 0 and table.row_count < first_row + count:
            if reserve_row(table):
                at = self.coerce_any(table, ROW, p, at, end)
            else:
                at = self.refuse(NO_MEMORY, 0, 0)
            if at >= 0 and self.row_count != 1:
                at = self.refuse(NOT_ROWS, 0, LIST)
            padded |= self.padded
            table.row_count += 1
        table.row_count, self.row_count, self.padded, self.is_loose = first_row, count, padded, True
        return at

    cdef Py_ssize_t coerce_unnamed(
        self, TableBuffer* table, int first, ListForm form, const uint8_t* p, Py_ssize_t at, Py_ssize_t end
    ) noexcept nogil:
        """Values for the layout's columns from `first` on."""
        cdef int place, count = read_i32(p + at + 2)
        for place in range(table.column_count):
            table.columns[place].filled = False
        for place in range(first, first + count):
            if table.layout[place] < 0:
                return self.refuse(DROPPED_COLUMN, place, 0)
            table.columns[table.layout[place]].filled = True
        at = self.put_values(table, table.layout + first, form, p, at, end)
        if at < 0:
            return at
        self.given_count = first + count
        self.padded = self.row_count > 0 and self.given_count < table.layout_count
        return self.fill_missing(table, first) or at

    cdef Py_ssize_t coerce_named(
        self, TableBuffer* table, ListForm form, const uint8_t* p, Py_ssize_t at, Py_ssize_t end
    ) noexcept nogil:
        """A dictionary, a table, or the two tables of a keyed one."""
        cdef int places[MAX_COLUMNS]
        cdef int place, column, _
        cdef Py_ssize_t count, after
        cdef bint is_keyed = p[at] != TABLE and end - at > 1 and p[at + 1] == TABLE
        cdef bint is_table = is_keyed or p[at] == TABLE
        if is_table and form == ROW:
            return self.refuse(NOT_ROWS, 0, LIST)
        for place in range(table.column_count):
            table.columns[place].filled = False
        at += is_keyed
        for _ in range(1 + is_keyed):
            if end - at < 4:
                return self.refuse(SHORT, 0, 0)
            if is_table:
                if p[at] != TABLE or p[at + 1] > MAX_ATTRIBUTE:
                    return self.refuse(NOT_ROWS, 0, DICTIONARY)
                at += 2
            if (p[at] != DICTIONARY and p[at] != SORTED_DICTIONARY) or p[at + 1] != SYMBOL:
                return self.refuse(NOT_ROWS, 0, DICTIONARY)
            count = vector_count(p, at + 1, end)
            at += 1 + VECTOR_HEAD
            for place in range(count):
                after = text_end(p, at, end)
                if after < 0:
                    return self.refuse(after, 0, 0)
                column = find_column(table, place, p + at, after - at - 1)
                if column < 0:
                    self.refuse(UNKNOWN_COLUMN, 0, 0)
                    memcpy(self.rejection.name, p + at, min(after - at, <Py_ssize_t>NAME_BYTES))
                    return REJECTED
                if table.columns[column].filled:
                    return self.refuse(REPEATED_COLUMN, column, 0)
                table.columns[column].filled, places[place], at = True, column, after
            after = vector_count(p, at, end) if count >= 0 else count
            if after < 0 and after != WRONG_TYPE:
                return self.refuse(after, 0, 0)
            if after != count or (is_table and p[at] != LIST):
                return self.refuse(NOT_ROWS, 0, DICTIONARY)
            at = self.put_values(table, places, COLUMNS if is_table else form, p, at, end)
            if at < 0:
                return at
        return self.fill_missing(table, self.stamping and takes_stamp(table)) or at

    cdef Py_ssize_t put_values(
        self, TableBuffer* table, const int* places, ListForm form,
        const uint8_t* p, Py_ssize_t at, Py_ssize_t end
    ) noexcept nogil:
        """The list or vector at `at`, whose head is sound, has a cell or a column for each of `places`."""
        cdef int qtype = p[at], count = read_i32(p + at + 2), place, found
        cdef Py_ssize_t start = at, after
        cdef ColumnBuffer* column
        if qtype != LIST and qtype != SYMBOL and not width_of(qtype):
            return self.refuse(INVALID, 0, 0)
        if form == COLUMNS or (form != ROW and qtype == LIST and starts_columns(table, places, p, at, end)):
            if self.row_count < 0:
                self.row_count = max(vector_count(p, at + VECTOR_HEAD, end), 0) if count else 0
            return self.put_columns(table, places, form, p, at, end)
        self.row_count, self.last_value = count > 0, at
        at += VECTOR_HEAD
        for place in range(count):
            if at >= end:
                return self.refuse(SHORT, 0, 0)
            column, found = table.columns + places[place], -qtype
            if qtype != LIST:
                after = put_bare(self.symbols, column, table.row_count, qtype, p, at, end)
            else:
                found, self.last_value = <int8_t>p[at], at
                after = put_cell(self.symbols, column, table.row_count, p, at, end)
            if after == WRONG_TYPE and form != ROW and LIST <= found <= LAST_VECTOR:
                self.row_count = max(vector_count(p, at, end), 0)
                if is_surely_column(column, found, self.row_count):
                    return self.put_columns(table, places, form, p, start, end)
            if after < 0:
                return self.refuse(after, places[place], found)
            at = after
        return at

    cdef Py_ssize_t put_columns(
        self, TableBuffer* table, const int* places, ListForm form,
        const uint8_t* p, Py_ssize_t at, Py_ssize_t end
    ) noexcept nogil:
        """The general list at `at` has a column of `row_count` values, or an atom, for each of `places`."""
        cdef int count = read_i32(p + at + 2), place, found, doubted_place = 0, doubted_type = LIST
        cdef Py_ssize_t row = table.row_count, bytes_left = MAX_REPEATED_BYTES
        cdef bint repeats = False, is_sure = False
        cdef ColumnBuffer* column
        at += VECTOR_HEAD
        for place in range(count):
            if at >= end:
                return self.refuse(SHORT, 0, 0)
            column, found, self.last_value = table.columns + places[place], <int8_t>p[at], at
            if form != COLUMNS and is_atom(p, at):
                repeats = self.is_loose = True
                at = put_repeated(self.symbols, column, row, self.row_count, p, at, end, &bytes_left)
            else:
                if not is_sure and column.qtype != LIST:
                    is_sure = is_surely_column(column, found, self.row_count)
                    doubted_place, doubted_type = places[place], found
                at = put_vector(self.symbols, column, row, self.row_count, p, at, end, &found)
            if at < 0:
                return self.refuse(at, places[place], found)
        return self.refuse(WRONG_TYPE, doubted_place, doubted_type) if repeats and not is_sure else at

    cdef Py_ssize_t fill_missing(self, TableBuffer* table, bint stamp) noexcept nogil:
        """Nulls for the columns left out, but the time for the first if `stamp`. Returns 0."""
        cdef ColumnBuffer* column
        cdef Py_ssize_t row
        cdef int place
        cdef int64_t now
        for place in range(table.column_count):
            column = table.columns + place
            if column.filled:
                continue
            if place or not stamp:
                if put_nulls(self.symbols, column, table.row_count, self.row_count):
                    return self.refuse(NO_MEMORY, 0, 0)
                continue
            if not reserve_rows(column, table.row_count + self.row_count):
                return self.refuse(NO_MEMORY, 0, 0)
            now = self.timestamp_ns if column.qtype == TIMESTAMP else self.timespan_ns
            now //= 1_000_000 if column.qtype == TIME else 1
            for row in range(table.row_count, table.row_count + self.row_count):
                memcpy(column.values + row * column.width, &now, column.width)
            self.stamped = True
        return 0

    def set_stamp(self, int64_t timestamp_ns, int64_t timespan_ns):
        """From now on, give this time to updates that leave out a leading time column."""
        self.stamping, self.timestamp_ns, self.timespan_ns = True, timestamp_ns, timespan_ns

    def coerce_bytes(self, int index, const uint8_t[::1] data not None, size_t offset):
        self.table_at(index)
        cdef Py_ssize_t after = self.coerce(index, &data[0], min(offset, <size_t>len(data)), len(data))
        if after == NO_MEMORY:
            raise MemoryError
        return after

    def last_rejection(self):
        return (<char*>&self.rejection)[:sizeof(Rejection)]
