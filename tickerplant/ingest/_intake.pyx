"""Turns update calls into log records: checks them, stamps them, and joins a table's consecutive rows.

Only updates that match the schema exactly are taken. The caller converts or refuses the rest. Records keep
the order of the calls, across tables and across logs.
"""

cimport cython
from libc.stdint cimport int8_t, int32_t, int64_t, uint8_t
from libc.string cimport memcpy

from tickcore.q._walk cimport (
    ERROR, INVALID, LAST_VECTOR, LIST, VECTOR_HEAD, read_i32, skip_value, text_end, width_of, within
)
from tickerplant.ingest._calls cimport MESSAGE_HEAD, after, after_function, async_end
from tickerplant.ingest._chunks cimport RecordBuffer, TableLayout, Record, chunk_of, write_vector_head

cdef enum:
    CELL_DEPTH = 4  # A cell lies inside a record, a table, a list of columns and a column.
    RUN_BYTES = 1 << 18  # Of spans.
    TIMESTAMP = 12
    TIMESPAN = 16
    TIME = 19


cdef struct Span:
    # One update's share of one column: its cells with no vector head, or NULL for cells to stamp.
    const uint8_t* cells
    Py_ssize_t length


@cython.final
cdef class Remainder:
    """The rows of a record that have yet to be taken."""

    cdef TableLayout layout
    cdef RecordBuffer spans
    cdef Py_ssize_t row_count


@cython.final
cdef class Intake:
    """Each `take` leaves its rows for `drain`. Set the two times before taking from a feed."""

    cdef list layouts
    cdef dict by_name
    cdef TableLayout layout  # Of the update in hand, or of the last.
    cdef RecordBuffer scratch
    cdef Span* spans
    cdef Py_ssize_t row_count
    cdef bint include_columns, from_feed
    cdef public int64_t timestamp, timespan

    # The records so far, and the run of one table's updates that will make the next.
    cdef RecordBuffer records, index, run_spans
    cdef TableLayout run_layout
    cdef Py_ssize_t run_rows

    def __cinit__(self, layouts, bint include_columns):
        cdef TableLayout layout
        cdef Py_ssize_t position, widest = 0
        self.layouts, self.include_columns, self.by_name = list(layouts), include_columns, {}
        for position, layout in enumerate(self.layouts):
            layout.position = position
            self.by_name[layout.raw_name] = layout
            widest = max(widest, layout.column_count)
        self.records, self.index, self.run_spans = RecordBuffer(), RecordBuffer(), RecordBuffer()
        self.scratch = RecordBuffer()
        self.spans = <Span*>self.scratch.extend(widest * sizeof(Span))

    def take_frames(self, const uint8_t[::1] data not None):
        """Take whole, plain, async IPC messages from a feed until one is not. Returns the bytes taken."""
        cdef const uint8_t* p = &data[0]
        cdef Py_ssize_t at = 0, size = data.shape[0], end
        self.from_feed = True
        try:
            while (end := async_end(p, at, size)) > 0:
                if self.read_update(p, at + MESSAGE_HEAD, end) != end:
                    break
                self.accept()
                at = end
        finally:
            self.close_run()
        return at

    def take_call(self, const uint8_t[::1] data not None):
        """Take one message's body from a feed, or return False."""
        self.from_feed = True
        if self.read_update(&data[0], 0, data.shape[0]) != data.shape[0]:
            return False
        self.accept()
        self.close_run()
        return True

    def take_records(self, const uint8_t[::1] data not None):
        """Take whole records, checked before, until one does not fit. Returns the bytes taken."""
        cdef Py_ssize_t at = 0, end
        self.from_feed = False
        try:
            while (end := self.read_update(&data[0], at, data.shape[0])) > 0:
                self.accept()
                at = end
        finally:
            self.close_run()
        return at

    def take_interleaved(self, dict records not None, const int32_t[::1] order not None):
        """Take the rows of some records, checked before. For each row, `order` has the key of its record."""
        cdef Py_ssize_t first = 0, stop
        remainders = {key: self.read_whole(record) for key, record in records.items()}
        try:
            while first < order.shape[0]:
                stop = first + 1
                while stop < order.shape[0] and order[stop] == order[first]:
                    stop += 1
                self.read_part(remainders[order[first]], stop - first)
                self.accept()
                first = stop
        finally:
            self.close_run()

    def drain(self):
        """What was taken: one chunk, or none."""
        return [chunk_of(self.records.take(), self.index.take(), self.layouts)] if self.index.size else []

    cdef Remainder read_whole(self, bytes record):
        cdef Remainder whole = Remainder()
        self.from_feed = False
        if self.read_update(record, 0, len(record)) != len(record):
            raise ValueError("a record does not match the schema")
        whole.layout, whole.row_count, whole.spans = self.layout, self.row_count, RecordBuffer()
        whole.spans.put(self.spans, self.layout.column_count * sizeof(Span))
        return whole

    cdef int read_part(self, Remainder rest, Py_ssize_t row_count) except -1:
        """As `read_update`, for the next rows of `rest`."""
        cdef Span* left = <Span*>rest.spans.data
        cdef const uint8_t* qtypes = rest.layout.qtypes
        cdef Py_ssize_t column, length, _
        if row_count > rest.row_count:
            raise ValueError("the order has more rows than the records")
        self.layout, self.row_count = rest.layout, row_count
        rest.row_count -= row_count
        for column in range(rest.layout.column_count):
            length = row_count * width_of(qtypes[column])
            for _ in range(0 if length else row_count):
                if qtypes[column] == LIST:
                    length = skip_value(left.cells, length, left.length, 0)
                else:
                    length = text_end(left.cells, length, left.length)
            self.spans[column] = Span(left.cells, length)
            left[0] = Span(left.cells + length, left.length - length)
            left += 1

    cdef Py_ssize_t read_update(self, const uint8_t* p, Py_ssize_t at, Py_ssize_t end) except? -1:
        """Fill `layout`, `spans` and `row_count`, and return the update's end; negative if unfit."""
        at = self.read_table_name(p, after_function(p, at, end), end)
        if at < 0 or (self.from_feed and self.layout.is_window):
            return INVALID
        cdef Py_ssize_t names_at = after(p, at, end, b"b\0c\x0b\0", 5), found = INVALID
        if names_at >= 0:
            at = self.read_column_names(p, names_at, end)
        if at < 0 or end - at <= VECTOR_HEAD or p[at] != LIST:
            return INVALID
        cdef Py_ssize_t first = self.layout.column_count - read_i32(p + at + 2)
        if names_at >= 0 and read_i32(p + names_at) != read_i32(p + at + 2):
            return INVALID
        if first and not (first == 1 and self.can_stamp()):
            return INVALID
        at += VECTOR_HEAD
        if <int8_t>p[at] >= 0:
            found = self.read_columns(p, at, end, first)
        if found < 0 and names_at < 0:
            found = self.read_row(p, at, end, first)
        if first:
            self.spans[0] = Span(NULL, self.row_count * width_of(self.layout.qtypes[0]))
        return found

    cdef inline bint can_stamp(self) noexcept:
        cdef uint8_t qtype = (<const uint8_t*>self.layout.qtypes)[0]
        return self.from_feed and self.layout.column_count > 1 and qtype in (TIMESTAMP, TIMESPAN, TIME)

    cdef inline Py_ssize_t read_table_name(self, const uint8_t* p, Py_ssize_t at, Py_ssize_t end) except? -1:
        cdef Py_ssize_t name_end
        if at < 0:
            return INVALID
        if self.layout is not None:
            name_end = after(p, at, end, self.layout.raw_name, len(self.layout.raw_name) + 1)
            if name_end >= 0:
                return name_end
        name_end = text_end(p, at, end)
        self.layout = self.by_name.get((<const char*>p)[at:name_end - 1]) if name_end >= 0 else None
        return INVALID if self.layout is None else name_end

    cdef Py_ssize_t read_column_names(self, const uint8_t* p, Py_ssize_t at, Py_ssize_t end) noexcept:
        cdef const uint8_t* names = self.layout.column_names
        cdef Py_ssize_t length = len(self.layout.column_names), skipped = 0
        if end - at < 4:
            return INVALID
        if read_i32(p + at) != self.layout.column_count:
            skipped = text_end(names, 0, length)
        return after(p, at + 4, end, <const char*>names + skipped, length - skipped)

    cdef Py_ssize_t read_columns(
        self, const uint8_t* p, Py_ssize_t at, Py_ssize_t end, Py_ssize_t first
    ) noexcept:
        cdef const uint8_t* qtypes = self.layout.qtypes
        cdef Py_ssize_t column, stop, rows_left
        for column in range(first, self.layout.column_count):
            if end - at < VECTOR_HEAD or p[at] != qtypes[column]:
                return INVALID
            if column == first:
                self.row_count = read_i32(p + at + 2)
            if self.row_count < 0 or read_i32(p + at + 2) != self.row_count:
                return INVALID
            if qtypes[column] == LIST:
                stop, rows_left = at + VECTOR_HEAD, self.row_count
                while rows_left and stop >= 0:
                    stop, rows_left = self.skip_cell(p, stop, end), rows_left - 1
            else:
                stop = skip_value(p, at, end, 0)
            if stop < 0:
                return INVALID
            self.spans[column] = Span(p + at + VECTOR_HEAD, stop - at - VECTOR_HEAD)
            at = stop
        return at

    cdef Py_ssize_t read_row(
        self, const uint8_t* p, Py_ssize_t at, Py_ssize_t end, Py_ssize_t first
    ) noexcept:
        cdef const uint8_t* qtypes = self.layout.qtypes
        cdef Py_ssize_t column, stop, width
        self.row_count = 1
        for column in range(first, self.layout.column_count):
            if qtypes[column] == LIST:
                stop = self.skip_cell(p, at, end)
            elif at < end and -<int8_t>p[at] == qtypes[column]:
                at += 1
                width = width_of(qtypes[column])
                stop = within(at + width, end) if width else text_end(p, at, end)
            else:
                return INVALID
            if stop < 0:
                return INVALID
            self.spans[column] = Span(p + at, stop - at)
            at = stop
        return at

    cdef inline Py_ssize_t skip_cell(self, const uint8_t* p, Py_ssize_t at, Py_ssize_t end) noexcept:
        """A feed's cell must be an atom or a simple vector: only decoding shows that any other is sound."""
        if at < end and self.from_feed and (<int8_t>p[at] in (LIST, ERROR) or <int8_t>p[at] > LAST_VECTOR):
            return INVALID
        return skip_value(p, at, end, CELL_DEPTH)

    cdef int accept(self) except -1:
        if not self.row_count:
            return 0
        # A window's record is a transaction, and stays one.
        if self.run_layout is not self.layout or self.layout.is_window or self.run_spans.size > RUN_BYTES:
            self.close_run()
            self.run_layout = self.layout
        self.run_spans.put(self.spans, self.layout.column_count * sizeof(Span))
        self.run_rows += self.row_count

    cdef int close_run(self) except -1:
        """Write the run as one record. Spans point into the caller's buffer, so no run outlives a call."""
        cdef TableLayout layout = self.run_layout
        cdef Py_ssize_t row_count = self.run_rows, span_count = self.run_spans.size // sizeof(Span)
        if not row_count:
            return 0
        self.run_rows = self.run_spans.size = 0
        cdef const Span* spans = <const Span*>self.run_spans.data
        cdef const uint8_t* qtypes = layout.qtypes
        cdef bytes head = layout.named_head if self.include_columns else layout.bare_head
        cdef Py_ssize_t at, column, length = VECTOR_HEAD * (layout.column_count + 1)
        for at in range(span_count):
            length += spans[at].length
        cdef uint8_t* out = self.records.extend(len(head) + length)
        memcpy(out, <const char*>head, len(head))
        write_vector_head(out + len(head), LIST, layout.column_count)
        out += len(head) + VECTOR_HEAD
        for column in range(layout.column_count):
            write_vector_head(out, qtypes[column], row_count)
            out += VECTOR_HEAD
            at = column
            while at < span_count:
                self.copy(out, spans[at], qtypes[column])
                out += spans[at].length
                at += layout.column_count
        cdef Record record = Record(layout.position, row_count, self.records.size - length, self.records.size)
        self.index.put(&record, sizeof(Record))

    cdef inline void copy(self, uint8_t* out, Span span, uint8_t qtype) noexcept:
        cdef int32_t time
        cdef Py_ssize_t at
        if span.cells and span.length == 8:
            memcpy(out, span.cells, 8)
        elif span.cells:
            memcpy(out, span.cells, span.length)
        elif qtype == TIME:
            time = self.timespan // 1_000_000
            for at in range(0, span.length, 4):
                memcpy(out + at, &time, 4)
        else:
            for at in range(0, span.length, 8):
                memcpy(out + at, &self.timestamp if qtype == TIMESTAMP else &self.timespan, 8)
