"""Counts the memory that NumPy and Python take for a query, and refuses what would pass its limit.

NumPy lets a context have an allocator of its own. Each array keeps the one that made it, and a header before
its data holds its size. Python's allocators are the process's, so they are wrapped once, and charge the
calling thread's account if it has one. Only two are wrapped, and neither sees the usual small object: the one
for the 1 MB arenas in which those lie, and the raw one, for anything over 512 bytes. A table says whose each
such block is, as any thread may free it.

The allocators may be called without Python's lock, or in the middle of changing an object, so they never run
Python code.
"""

cimport cython
from cpython.pycapsule cimport PyCapsule_GetPointer, PyCapsule_New
from cpython.ref cimport PyObject
from libc.stdint cimport int64_t, uint64_t
from libc.stdlib cimport calloc, free, strtoll
from libc.string cimport strcpy, strlen, strstr
from posix.fcntl cimport O_CLOEXEC, O_RDONLY, open as open_file
from posix.unistd cimport close as close_file, read

from numpy._core._multiarray_umath import _ARRAY_API


cdef extern from "<pthread.h>" nogil:
    ctypedef struct pthread_mutex_t:
        pass
    int pthread_mutex_init(pthread_mutex_t*, void*)
    int pthread_mutex_lock(pthread_mutex_t*)
    int pthread_mutex_unlock(pthread_mutex_t*)
    int pthread_atfork(void (*)() noexcept nogil, void (*)() noexcept nogil, void (*)() noexcept nogil)

cdef extern from "Python.h" nogil:
    ctypedef struct PyMemAllocatorEx:
        void* ctx
        void* (*malloc)(void*, size_t) noexcept nogil
        void* (*calloc)(void*, size_t, size_t) noexcept nogil
        void* (*realloc)(void*, void*, size_t) noexcept nogil
        void (*free)(void*, void*) noexcept nogil
    ctypedef struct PyObjectArenaAllocator:
        void* ctx
        void* (*alloc)(void*, size_t) noexcept nogil
        void (*free)(void*, void*, size_t) noexcept nogil
    ctypedef enum PyMemAllocatorDomain:
        PYMEM_DOMAIN_RAW
    void PyMem_GetAllocator(PyMemAllocatorDomain, PyMemAllocatorEx*)
    void PyMem_SetAllocator(PyMemAllocatorDomain, PyMemAllocatorEx*)
    void PyObject_GetArenaAllocator(PyObjectArenaAllocator*)
    void PyObject_SetArenaAllocator(PyObjectArenaAllocator*)
    void* PyMem_RawMalloc(size_t)
    void PyMem_RawFree(void*)

cdef extern from *:
    """
    static __thread void* thread_ledger;
    static __thread int is_raw_wrapped;
    """
    void* thread_ledger
    bint is_raw_wrapped

cdef enum:
    LARGE_BYTES = 1 << 16
    STEP_BYTES = 1 << 24  # Free memory is looked at whenever a query has grown by so much.
    GRACE_BYTES = 1 << 22
    HEADER_BYTES = 16
    BLOCK_OVERHEAD_BYTES = 96  # In the table, and in malloc.
    LEAST_SLOTS = 1024
    # Places in NumPy's table of C functions, which its ABI fixes. The build then needs no NumPy.
    SET_HANDLER = 304
    DEFAULT_HANDLER = 306

cdef int64_t MOST_BYTES = <int64_t>1 << 60

# NumPy's PyDataMem_Handler, version 1.
cdef struct Handler:
    char name[127]
    unsigned char version
    void* ctx
    void* (*malloc)(void*, size_t) noexcept nogil
    void* (*calloc)(void*, size_t, size_t) noexcept nogil
    void* (*realloc)(void*, void*, size_t) noexcept nogil
    void (*free)(void*, void*, size_t) noexcept nogil

cdef struct Balance:
    Handler handler
    int64_t limit_bytes, used_bytes, peak_bytes
    int64_t cleared_bytes  # It may use so much before free memory is looked at again.
    int64_t grace_bytes  # How far past the limit small allocations may go.
    int64_t free_bytes  # What was free when that was too little, or -1.
    int64_t references  # NumPy's capsule, and blocks in the table.
    int64_t generation  # The process's while the account is open.
    bint has_refused
    const char* meminfo
    const char* cgroup_limit
    const char* cgroup_usage
    const char* usage_label

cdef struct Block:
    void* address
    Balance* balance
    int64_t size_bytes

ctypedef object (*SetHandler)(object)

cdef void** numpy_api = <void**>PyCapsule_GetPointer(_ARRAY_API, NULL)
cdef SetHandler set_handler = <SetHandler>numpy_api[<int>SET_HANDLER]
cdef Handler* numpy = <Handler*>PyCapsule_GetPointer(
    <object>(<PyObject**>numpy_api[<int>DEFAULT_HANDLER])[0], "mem_handler"
)
cdef PyMemAllocatorEx raw
cdef PyObjectArenaAllocator arenas

cdef pthread_mutex_t lock  # Over every balance, and all that follows.
cdef int64_t total_bytes = 0  # Of the open accounts.
cdef int64_t generation = 1
cdef Block* blocks = NULL
cdef size_t slot_count = 0, block_count = 0


cdef void acquire() noexcept nogil:
    pthread_mutex_lock(&lock)


cdef void release() noexcept nogil:
    pthread_mutex_unlock(&lock)


cdef void start_child() noexcept nogil:
    """The parent's queries do not run in a forked child."""
    global total_bytes, generation
    total_bytes = 0
    generation += 1
    release()


pthread_mutex_init(&lock, NULL)
pthread_atfork(acquire, release, start_child)


# Ledgers. The caller holds the lock.

cdef int64_t figure(const char* path, const char* label) noexcept nogil:
    """The number after the first `label` in a small file, or -1."""
    cdef char text[4096]
    cdef char* end
    cdef int descriptor = open_file(path, O_RDONLY | O_CLOEXEC)
    if descriptor < 0:
        return -1
    cdef ssize_t count = read(descriptor, text, sizeof(text) - 1)
    close_file(descriptor)
    text[max(count, 0)] = 0
    cdef char* start = strstr(text, label)
    if not start:
        return -1
    start += strlen(label)
    cdef int64_t number = strtoll(start, &end, 10)
    return -1 if end == start else number


cdef int64_t free_memory(Balance* balance) noexcept nogil:
    """What the machine can spare, or if it is less, what the container's limit leaves."""
    cdef int64_t spare = figure(balance.meminfo, "MemAvailable:"), limit = figure(balance.cgroup_limit, "")
    spare = MOST_BYTES if spare < 0 else spare * 1024
    if limit < 0:
        return spare
    return max(min(spare, limit - figure(balance.cgroup_usage, balance.usage_label)), 0)


cdef bint has_room(Balance* balance, int64_t size_bytes) noexcept nogil:
    """Other queries count in full, as the system does not know of pages that they have yet to touch."""
    cdef int64_t wanted = balance.used_bytes + size_bytes, spare
    if wanted > balance.limit_bytes:
        return False
    if balance.meminfo and wanted > balance.cleared_bytes:
        spare = free_memory(balance)
        if total_bytes + size_bytes > (spare + balance.used_bytes) // 4 * 3:
            balance.free_bytes = spare
            balance.limit_bytes = balance.cleared_bytes
            return False
        balance.cleared_bytes = wanted + STEP_BYTES
    return True


cdef void add(Balance* balance, int64_t size_bytes) noexcept nogil:
    global total_bytes
    if balance.generation == generation:
        total_bytes += size_bytes
        balance.used_bytes += size_bytes
        balance.peak_bytes = max(balance.peak_bytes, balance.used_bytes)
        balance.cleared_bytes = min(balance.cleared_bytes, balance.used_bytes + STEP_BYTES)


cdef void drop(Balance* balance) noexcept nogil:
    balance.references -= 1
    if not balance.references:
        free(balance)


cdef bint charge(Balance* balance, size_t size_bytes, bint is_small) noexcept nogil:
    """Takes the lock. Much code copes badly when a small allocation fails, so those may pass the limit.

    The query's next check then stops it. If it goes on regardless, one fails, and leaves room to unwind.
    """
    if size_bytes > <size_t>MOST_BYTES:
        return False
    acquire()
    cdef bint is_granted = balance.generation != generation or has_room(balance, size_bytes)
    if not is_granted and is_small:
        is_granted = balance.used_bytes <= balance.limit_bytes + balance.grace_bytes
        if not is_granted and size_bytes < LARGE_BYTES:
            balance.grace_bytes = balance.used_bytes - balance.limit_bytes + GRACE_BYTES
    if is_granted:
        add(balance, size_bytes)
    else:
        balance.has_refused = True
    release()
    return is_granted


cdef void credit(Balance* balance, int64_t size_bytes) noexcept nogil:
    """Takes the lock."""
    acquire()
    add(balance, -size_bytes)
    release()


# The table of Python's blocks, with linear probing. The caller holds the lock.

cdef inline size_t home_of(void* address) noexcept nogil:
    return (<uint64_t>address * 0x9E3779B97F4A7C15ULL >> 32) & (slot_count - 1)


cdef size_t slot_of(void* address) noexcept nogil:
    cdef size_t slot = home_of(address)
    while blocks[slot].address and blocks[slot].address != address:
        slot = (slot + 1) & (slot_count - 1)
    return slot


cdef bint resize(size_t count) noexcept nogil:
    global blocks, slot_count
    cdef Block* old = blocks
    cdef Block* fresh = <Block*>calloc(count, sizeof(Block))
    cdef size_t slot, old_count = slot_count
    if not fresh:
        return False
    blocks, slot_count = fresh, count
    for slot in range(old_count):
        if old[slot].address:
            blocks[slot_of(old[slot].address)] = old[slot]
    free(old)
    return True


cdef int64_t remove(void* address) noexcept nogil:
    """Credits the block's owner, if it has one, and gives what it was charged."""
    global block_count
    cdef size_t hole = slot_of(address), slot = hole, mask = slot_count - 1
    cdef Block block = blocks[hole]
    if not block.address:
        return 0
    add(block.balance, -block.size_bytes)
    drop(block.balance)
    while True:
        slot = (slot + 1) & mask
        if not blocks[slot].address:
            break
        if (slot - home_of(blocks[slot].address)) & mask >= (slot - hole) & mask:
            blocks[hole] = blocks[slot]
            hole = slot
    blocks[hole].address = NULL
    block_count -= 1
    if slot_count > LEAST_SLOTS and 8 * block_count < slot_count:
        resize(slot_count // 2)
    return block.size_bytes


# Python's allocators.

cdef void* recorded(void* address, Balance* balance, int64_t size_bytes) noexcept nogil:
    """Notes the owner of a block that has been charged, or gives the charge back if there is no block."""
    global block_count
    acquire()
    if address and (2 * block_count < slot_count or resize(2 * slot_count)):
        remove(address)
        blocks[slot_of(address)] = Block(address, balance, size_bytes)
        block_count += 1
        balance.references += 1
    else:
        add(balance, -size_bytes)
    release()
    return address


cdef int64_t forget(void* address) noexcept nogil:
    acquire()
    cdef int64_t size_bytes = remove(address)
    release()
    return size_bytes


cdef void* raw_malloc(void* _context, size_t size) noexcept nogil:
    global is_raw_wrapped
    is_raw_wrapped = True
    cdef Balance* balance = <Balance*>thread_ledger
    if not balance:
        return raw.malloc(raw.ctx, size)
    if not charge(balance, size + BLOCK_OVERHEAD_BYTES, size < LARGE_BYTES):
        return NULL
    return recorded(raw.malloc(raw.ctx, size), balance, size + BLOCK_OVERHEAD_BYTES)


cdef void* raw_calloc(void* _context, size_t count, size_t width) noexcept nogil:
    cdef Balance* balance = <Balance*>thread_ledger
    cdef size_t size = count * width + BLOCK_OVERHEAD_BYTES
    if not balance:
        return raw.calloc(raw.ctx, count, width)
    if not charge(balance, size, size < LARGE_BYTES):
        return NULL
    return recorded(raw.calloc(raw.ctx, count, width), balance, size)


cdef void* raw_realloc(void* _context, void* address, size_t size) noexcept nogil:
    cdef Balance* balance = <Balance*>thread_ledger
    cdef int64_t old_bytes = forget(address), new_bytes = size + BLOCK_OVERHEAD_BYTES
    if not balance:
        return raw.realloc(raw.ctx, address, size)
    if 0 < new_bytes <= old_bytes:
        credit(balance, -new_bytes)
    elif not charge(balance, new_bytes, size < LARGE_BYTES):
        return NULL
    return recorded(raw.realloc(raw.ctx, address, size), balance, new_bytes)


cdef void raw_free(void* _context, void* address) noexcept nogil:
    if address:
        forget(address)
    raw.free(raw.ctx, address)


cdef void* arena_alloc(void* _context, size_t size) noexcept nogil:
    """Python's stack of frames comes from here too, in small pieces. Those are bounded by its depth."""
    cdef Balance* balance = <Balance*>thread_ledger
    if not balance or size < LARGE_BYTES:
        return arenas.alloc(arenas.ctx, size)
    if not charge(balance, size, True):
        return NULL
    return recorded(arenas.alloc(arenas.ctx, size), balance, size)


cdef void arena_free(void* _context, void* address, size_t size) noexcept nogil:
    forget(address)
    arenas.free(arenas.ctx, address, size)


cdef int wrap_python() except -1:
    """Tries the raw allocator each time, as `tracemalloc.stop` puts back the one that it found.

    The wrappers keep the context of what they wrap, so another thread may call them while they are set.
    """
    global is_raw_wrapped
    cdef PyMemAllocatorEx raw_wrapper
    cdef PyObjectArenaAllocator arena_wrapper
    if not blocks:
        if not resize(LEAST_SLOTS):
            raise MemoryError
        PyObject_GetArenaAllocator(&arenas)
        arena_wrapper = PyObjectArenaAllocator(arenas.ctx, arena_alloc, arena_free)
        PyObject_SetArenaAllocator(&arena_wrapper)
    is_raw_wrapped = False
    PyMem_RawFree(PyMem_RawMalloc(1))
    if not is_raw_wrapped:
        PyMem_GetAllocator(PYMEM_DOMAIN_RAW, &raw)
        raw_wrapper = PyMemAllocatorEx(raw.ctx, raw_malloc, raw_calloc, raw_realloc, raw_free)
        PyMem_SetAllocator(PYMEM_DOMAIN_RAW, &raw_wrapper)
    return 0


# NumPy's allocator. Its default one does the work, as that caches small blocks and asks for huge pages.

cdef void* new_array(Balance* balance, char* old_data, size_t size, bint is_zeroed) noexcept nogil:
    global thread_ledger
    cdef int64_t* header = <int64_t*>(old_data - HEADER_BYTES) if old_data else NULL
    cdef int64_t whole = size + HEADER_BYTES, growth = whole - (header[0] if header else 0)
    if size > <size_t>MOST_BYTES or not charge(balance, max(growth, 0), size < LARGE_BYTES):
        return NULL
    cdef void* of_thread = thread_ledger
    thread_ledger = NULL  # In case NumPy calls Python's raw allocator.
    if header:
        header = <int64_t*>numpy.realloc(numpy.ctx, header, whole)
    elif is_zeroed:
        header = <int64_t*>numpy.calloc(numpy.ctx, whole, 1)
    else:
        header = <int64_t*>numpy.malloc(numpy.ctx, whole)
    thread_ledger = of_thread
    if not header:
        credit(balance, max(growth, 0))
        return NULL
    if growth < 0:
        credit(balance, -growth)
    header[0] = whole
    return <char*>header + HEADER_BYTES


cdef void* array_malloc(void* balance, size_t size) noexcept nogil:
    return new_array(<Balance*>balance, NULL, size, False)


cdef void* array_calloc(void* balance, size_t count, size_t width) noexcept nogil:
    return new_array(<Balance*>balance, NULL, count * width, True)


cdef void* array_realloc(void* balance, void* data, size_t size) noexcept nogil:
    return new_array(<Balance*>balance, <char*>data, size, False)


cdef void array_free(void* balance, void* data, size_t _size) noexcept nogil:
    if not data:
        return
    cdef int64_t* header = <int64_t*>(<char*>data - HEADER_BYTES)
    credit(<Balance*>balance, header[0])
    numpy.free(numpy.ctx, header, header[0])


cdef void drop_capsule(object capsule) noexcept:
    cdef Balance* balance = <Balance*>PyCapsule_GetPointer(capsule, "mem_handler")
    acquire()
    drop(balance)
    release()


@cython.final
cdef class Account:
    """One query's memory. With `free_memory_files`, it also stays within what the system has free.

    Those are as `tickcore.system.free_memory.free_memory_files` gives them.
    """

    cdef Balance* balance
    cdef object capsule
    cdef tuple files

    def __cinit__(self, limit_bytes, tuple free_memory_files=None):
        wrap_python()
        cdef Balance* balance = <Balance*>calloc(1, sizeof(Balance))
        if not balance:
            raise MemoryError
        balance.references = 1
        self.capsule = PyCapsule_New(balance, "mem_handler", drop_capsule)
        self.balance = balance
        strcpy(balance.handler.name, "retick_query")
        balance.handler.version = 1
        balance.handler.ctx = balance
        balance.handler.malloc, balance.handler.calloc = array_malloc, array_calloc
        balance.handler.realloc, balance.handler.free = array_realloc, array_free
        balance.limit_bytes = min(limit_bytes, <object>MOST_BYTES)
        balance.cleared_bytes = balance.grace_bytes = STEP_BYTES
        balance.free_bytes = -1
        if free_memory_files:
            self.files = free_memory_files
            meminfo, cgroup_limit, cgroup_usage, usage_label = free_memory_files
            balance.usage_label = usage_label
            balance.meminfo, balance.cgroup_limit, balance.cgroup_usage = meminfo, cgroup_limit, cgroup_usage
        balance.generation = generation

    def __dealloc__(self):
        if self.balance:
            self.close()

    cpdef void close(self) noexcept:
        """What is still held, such as the result, is no longer counted."""
        global total_bytes
        acquire()
        if self.balance.generation == generation:
            total_bytes -= self.balance.used_bytes
        self.balance.generation = 0
        release()

    @property
    def used_bytes(self):
        return self.balance.used_bytes

    @property
    def peak_bytes(self):
        return self.balance.peak_bytes

    @property
    def free_bytes(self):
        """What the system had free, if that was too little."""
        return None if self.balance.free_bytes < 0 else self.balance.free_bytes

    @property
    def has_refused(self):
        return self.balance.has_refused

    @property
    def is_overdrawn(self):
        return self.balance.generation == generation and self.balance.used_bytes > self.balance.limit_bytes

    def run(self, work, *arguments):
        """Calls `work`, and charges what it allocates in this thread, and its arrays in any thread."""
        global thread_ledger
        cdef void* outer = thread_ledger
        outer_handler = set_handler(self.capsule)
        thread_ledger = self.balance
        try:
            return work(*arguments)
        finally:
            thread_ledger = outer
            set_handler(outer_handler)

    def charge(self, size_t size_bytes):
        """For memory that comes from some other allocator."""
        if not charge(self.balance, size_bytes, False):
            raise MemoryError

    def credit(self, int64_t size_bytes):
        credit(self.balance, size_bytes)
