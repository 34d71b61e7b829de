"""Owns the column buffers of a schema's tables, and hands their rows over to Python."""

from libc.stdlib cimport calloc, free, realloc
from libc.string cimport memset

from tickcore.q._walk cimport LIST, SYMBOL, width_of
from tickcore.coerce._buffers cimport ColumnBuffer, offsets_of, reserve_row
from tickcore.coerce._owned_array cimport BufferRecycler

COLUMN_LIMIT = MAX_COLUMNS


cdef class TableBuffers:
    """One thread at a time."""

    def __cinit__(self):
        self.symbols = SymbolTable()
        self.table_names = SymbolTable()
        self.column_names = []
        self.recyclers = []

    def __dealloc__(self):
        cdef int index, place
        for index in range(self.table_count):
            for place in range(self.tables[index].column_count):
                free(self.tables[index].columns[place].values)
                free(self.tables[index].columns[place].items)
            free(self.tables[index].columns)
            free(self.tables[index].layout)
        free(self.tables)

    cdef int find_table(self, const uint8_t* name, Py_ssize_t length) noexcept nogil:
        return self.table_names.find(name, length)

    cdef void drop_last(self) noexcept nogil:
        if self.row_count:
            self.tables[self.last_table].row_count -= self.row_count
            self.row_count = 0

    cdef TableBuffer* table_at(self, int index) except NULL:
        if not 0 <= index < self.table_count:
            raise IndexError(index)
        return self.tables + index

    def add_buffers(self, bytes name, list names, list qtypes):
        """Make room for one more table, and return its index."""
        cdef int count = len(names), place
        cdef bytes column_name
        if not 0 < count <= MAX_COLUMNS or self.find_table(name, len(name)) >= 0:
            raise ValueError(name)
        cdef size_t size = (self.table_count + 1) * sizeof(TableBuffer)
        cdef TableBuffer* tables = <TableBuffer*>realloc(self.tables, size)
        if not tables:
            raise MemoryError
        self.tables = tables
        cdef TableBuffer* table = tables + self.table_count
        memset(table, 0, sizeof(TableBuffer))
        table.columns = <ColumnBuffer*>calloc(count, sizeof(ColumnBuffer))
        if not table.columns:
            raise MemoryError
        self.column_names.append(tuple(names))  # The buffers point into them.
        self.recyclers.append([(BufferRecycler(), BufferRecycler()) for _ in names])
        for place in range(count):
            column_name = names[place]
            table.columns[place].qtype = qtypes[place]
            table.columns[place].width = 4 if qtypes[place] == SYMBOL else width_of(qtypes[place]) or 8
            table.columns[place].name = column_name
            table.columns[place].name_length = len(column_name)
        table.column_count = count
        self.table_count += 1
        self.set_places(self.table_count - 1, list(range(count)))
        return int(self.table_names.add([name])[0])

    def set_places(self, int index, list places):
        """Say which column each unnamed value belongs to; -1 for none."""
        cdef TableBuffer* table = self.table_at(index)
        if max(places) >= table.column_count:
            raise IndexError(places)
        cdef int* layout = <int*>realloc(table.layout, len(places) * sizeof(int))
        if not layout:
            raise MemoryError
        for place in range(len(places)):
            layout[place] = places[place]
        table.layout, table.layout_count = layout, len(places)
        table.in_order = places == list(range(table.column_count))

    def undo(self):
        """Drop the rows of the last update."""
        self.drop_last()

    def rows_held(self, int index):
        return self.table_at(index).row_count

    def take_buffers(self, int index):
        """Empty a table, giving each column's values and, if it is untyped, its items."""
        cdef TableBuffer* table = self.table_at(index)
        cdef ColumnBuffer* column
        cdef Py_ssize_t row_count = table.row_count, size
        cdef BufferRecycler values_recycler, items_recycler
        cdef int place
        if not reserve_row(table):
            raise MemoryError
        table.row_count = table.capacity = self.row_count = 0
        taken = []
        for place in range(table.column_count):
            column = table.columns + place
            values_recycler, items_recycler = self.recyclers[index][place]
            size, items = row_count * column.width, None
            if column.qtype == LIST:
                items_size = offsets_of(column)[row_count]
                items = items_recycler.take(&column.items, &column.items_capacity, items_size)
                size += column.width
            values = values_recycler.take(&column.values, &column.capacity, size)
            taken.append((values, items))
        return taken
