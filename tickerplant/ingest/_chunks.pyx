"""Validated rows as log records, and the views of them that subscribers get.

A chunk's records all have one form: (`upd;`table;columns), each column a vector of the schema's type,
with or without the column names. Only `_intake` makes chunks, so their bytes need no second check.
"""

cimport cython
from libc.stdint cimport uint16_t
from libc.stdlib cimport calloc, free, realloc

from tickcore.q._walk cimport SYMBOL, VECTOR_HEAD, skip_value, text_end, width_of

cdef enum:
    KEPT_CAPACITY = 8 << 20
    MESSAGE_HEAD = 8
    HINT_COUNT = 1 << 16
    MANY_LOGS = -1


@cython.final
cdef class RecordBuffer:
    def __dealloc__(self):
        free(self.data)

    cdef uint8_t* extend(self, Py_ssize_t length) except NULL:
        """Room for `length` more bytes, valid until the next call."""
        cdef uint8_t* larger
        cdef Py_ssize_t size = self.size + length
        if size >= self.capacity:
            larger = <uint8_t*>realloc(self.data, size + size // 2 + 64)
            if not larger:
                raise MemoryError
            self.data, self.capacity = larger, size + size // 2 + 64
        self.size = size
        return self.data + size - length

    cdef int put(self, const void* source, Py_ssize_t length) except -1:
        memcpy(self.extend(length), source, length)

    cdef bytes take(self):
        content = (<char*>self.data)[:self.size] if self.size else b""
        self.size = 0
        if self.capacity > KEPT_CAPACITY:
            free(self.data)
            self.data, self.capacity = NULL, 0
        return content


@cython.final
cdef class TableLayout:
    """One table as it is logged. `log_kind` says which open log it goes to."""

    def __cinit__(self, table, Py_ssize_t log_kind, bint is_window):
        names = table.column_names
        self.name, self.raw_name = table.name, table.name.encode()
        self.qtypes = bytes([column.qtype for column in table.columns])
        self.column_count, self.log_kind, self.is_window = len(self.qtypes), log_kind, is_window
        self.column_names = b"".join([name.encode() + b"\0" for name in names])
        self.sym_column = names.index("sym") if "sym" in names else -1
        if self.sym_column >= 0 and self.qtypes[self.sym_column] != SYMBOL:
            self.sym_column = -1
        self.bare_head = b"\0\0\3\0\0\0\xf5upd\0\xf5" + self.raw_name + b"\0"
        table_head = b"b\0c\x0b\0" + len(names).to_bytes(4, "little")
        self.named_head = self.bare_head + table_head + self.column_names


@cython.final
cdef class Chunk:
    """Whole records, in the order in which they came. `log_kind` is negative if they go to several logs."""

    def by_log(self):
        """A chunk for each log."""
        cdef TableLayout layout
        if self.log_kind != MANY_LOGS:
            return [self]
        log_kinds = {layout.log_kind for layout in self.layouts if layout.name in self.row_counts}
        return [self.part(log_kind) for log_kind in sorted(log_kinds)]

    cdef Chunk part(self, Py_ssize_t log_kind):
        cdef const Record* source = <const Record*><const char*>self.index
        cdef RecordBuffer records = RecordBuffer(), index = RecordBuffer()
        cdef Py_ssize_t start = 0, shift
        cdef Record moved
        for _ in range(self.record_count):
            if (<TableLayout>self.layouts[source.table]).log_kind == log_kind:
                shift = start - records.size
                moved = Record(source.table, source.row_count, source.columns_at - shift, source.end - shift)
                records.put(<const char*>self.records + start, source.end - start)
                index.put(&moved, sizeof(Record))
            start = source.end
            source += 1
        return chunk_of(records.take(), index.take(), self.layouts)


cdef Chunk chunk_of(bytes records, bytes index, list layouts):
    """`index` has a Record for each of one or more records."""
    cdef const Record* entries = <const Record*><const char*>index
    cdef Chunk chunk = Chunk()
    cdef TableLayout layout = layouts[entries.table]
    cdef Py_ssize_t at
    chunk.records, chunk.index, chunk.layouts = records, index, layouts
    chunk.log_kind = layout.log_kind
    chunk.record_count, chunk.row_counts = len(index) // sizeof(Record), {}
    cdef Py_ssize_t* row_counts = <Py_ssize_t*>calloc(len(layouts), sizeof(Py_ssize_t))
    if not row_counts:
        raise MemoryError
    try:
        for at in range(chunk.record_count):
            row_counts[entries[at].table] += entries[at].row_count
        for at in range(chunk.record_count):
            if row_counts[entries[at].table]:
                layout = layouts[entries[at].table]
                chunk.row_counts[layout.name], row_counts[layout.position] = row_counts[layout.position], 0
                if layout.log_kind != chunk.log_kind:
                    chunk.log_kind = MANY_LOGS
    finally:
        free(row_counts)
    return chunk


cdef inline uint16_t hint_of(const uint8_t* text, Py_ssize_t length) noexcept nogil:
    cdef uint16_t hint = 0
    cdef Py_ssize_t at
    for at in range(length):
        hint = hint * 37 + text[at]
    return hint


@cython.final
cdef class View:
    """The rows of some tables, for some syms (None: all). A table with no sym column is taken whole."""

    cdef dict wanted
    cdef uint8_t hints[HINT_COUNT]  # Spares most unwanted rows a look-up.
    cdef RecordBuffer out, keep, numbers

    def __cinit__(self, dict wanted):
        cdef bytes name
        self.wanted = wanted
        self.out, self.keep, self.numbers = RecordBuffer(), RecordBuffer(), RecordBuffer()
        for syms in wanted.values():
            for name in syms or ():
                self.hints[hint_of(name, len(name))] = True

    def messages(self, Chunk chunk not None):
        """An async IPC message (`upd;`table;rows) for each record with a wanted row."""
        self.render(chunk, True)
        return self.out.take()

    def records(self, Chunk chunk not None):
        """The wanted rows as log records, and for each row of a table filtered by sym, two int64s: its
        table's position in the schema, and its number among that table's rows in the chunk."""
        if all([self.wanted.get(name, ()) is None for name in chunk.row_counts]):
            return chunk.records, b""
        self.render(chunk, False)
        return self.out.take(), self.numbers.take()

    cdef int render(self, Chunk chunk, bint as_messages) except -1:
        cdef const Record* record = <const Record*><const char*>chunk.index
        cdef const uint8_t* p = chunk.records
        cdef TableLayout layout
        cdef Py_ssize_t kept_count
        seen = dict.fromkeys(chunk.row_counts, 0)
        self.out.size = self.numbers.size = 0
        for _ in range(chunk.record_count):
            layout = chunk.layouts[record.table]
            if layout.name in self.wanted:
                syms, kept_count = self.wanted[layout.name], record.row_count
                if syms is not None and layout.sym_column >= 0:
                    kept_count = self.select_rows(p, record, layout, syms)
                    if not as_messages:
                        self.number(record, seen[layout.name])
                        seen[layout.name] += record.row_count
                if kept_count:
                    self.write(p, record, layout, kept_count, as_messages)
            record += 1

    cdef Py_ssize_t select_rows(
        self, const uint8_t* p, const Record* record, TableLayout layout, syms
    ) except -1:
        """Fill `keep` with whether each row is wanted, and count those that are."""
        cdef Py_ssize_t at = record.columns_at + VECTOR_HEAD, row, length, kept_count = 0
        for _ in range(layout.sym_column):
            at = skip_value(p, at, record.end, 0)
        at += VECTOR_HEAD
        self.keep.size = 0
        cdef uint8_t* keep = self.keep.extend(record.row_count)
        for row in range(record.row_count):
            length = 0
            while p[at + length]:
                length += 1
            keep[row] = self.hints[hint_of(p + at, length)] and (<const char*>p)[at:at + length] in syms
            kept_count += keep[row]
            at += length + 1
        return kept_count

    cdef int number(self, const Record* record, Py_ssize_t first_row) except -1:
        cdef int64_t pair[2]
        cdef Py_ssize_t row
        for row in range(record.row_count):
            if self.keep.data[row]:
                pair[0], pair[1] = record.table, first_row + row
                self.numbers.put(pair, sizeof(pair))

    cdef int write(
        self, const uint8_t* p, const Record* record, TableLayout layout, Py_ssize_t kept_count,
        bint as_message
    ) except -1:
        cdef Py_ssize_t start = self.out.size, at = record.columns_at
        cdef bytes head = layout.named_head if as_message else layout.bare_head
        cdef int32_t length
        if as_message:
            self.out.put(b"\1\0\0\0\0\0\0\0", MESSAGE_HEAD)
        self.out.put(<const char*>head, len(head))
        if kept_count == record.row_count:
            self.out.put(p + at, record.end - at)
        else:
            self.out.put(p + at, VECTOR_HEAD)
            at += VECTOR_HEAD
            for _ in range(layout.column_count):
                at = self.write_column(p, at, record, kept_count)
        if as_message:
            length = self.out.size - start
            memcpy(self.out.data + start + 4, &length, 4)

    cdef Py_ssize_t write_column(
        self, const uint8_t* p, Py_ssize_t at, const Record* record, Py_ssize_t kept_count
    ) except -1:
        cdef int qtype = p[at]
        cdef Py_ssize_t width = width_of(qtype), row, cell_end
        write_vector_head(self.out.extend(VECTOR_HEAD), qtype, kept_count)
        at += VECTOR_HEAD
        for row in range(record.row_count):
            if width:
                cell_end = at + width
            elif qtype == SYMBOL:
                cell_end = text_end(p, at, record.end)
            else:
                cell_end = skip_value(p, at, record.end, 0)
            if self.keep.data[row]:
                self.out.put(p + at, cell_end - at)
            at = cell_end
        return at
