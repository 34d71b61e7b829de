# One value from one q type to another, only where nothing is lost. Nulls and infinities stay what they are.

from libc.math cimport INFINITY, NAN, fabs, isinf, isnan, llround
from libc.stdint cimport INT64_MAX, int16_t, int64_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memcpy, memset

from tickcore.q._walk cimport CHAR, read_i32, width_of

cdef enum:
    BYTE = 4
    SHORT_INTEGER = 5
    REAL = 8
    FLOAT = 9
    TIMESTAMP = 12
    DATE = 14
    DATETIME = 15
    TIMESPAN = 16
    MINUTE = 17
    SECOND = 18
    TIME = 19


cdef inline bint is_number(int qtype) noexcept nogil:
    return BYTE <= qtype <= FLOAT


cdef inline bint is_fraction(int qtype) noexcept nogil:
    return qtype == REAL or qtype == FLOAT or qtype == DATETIME


cdef inline bint converts(int source, int target) noexcept nogil:
    """Whether values of two types measure the same thing: a number, an instant or a duration."""
    if target == TIMESTAMP or target == DATE:
        return source == TIMESTAMP or source == DATE or source == DATETIME
    if TIMESPAN <= target <= TIME:
        return TIMESPAN <= source <= TIME
    return is_number(source) and is_number(target)


cdef inline int64_t unit_of(int qtype) noexcept nogil:
    """Nanoseconds in one step of a temporal type. A datetime is exact to the millisecond."""
    if qtype == TIME or qtype == DATETIME:
        return 1_000_000
    if qtype == SECOND:
        return 1_000_000_000
    if qtype == MINUTE:
        return 60_000_000_000LL
    return 86_400_000_000_000LL if qtype == DATE else 1


cdef inline int64_t infinity_of(int qtype) noexcept nogil:
    return INT64_MAX >> (64 - 8 * width_of(qtype))


cdef inline int64_t load_integer(int qtype, const uint8_t* p) noexcept nogil:
    cdef int64_t wide
    cdef int16_t narrow
    if qtype == BYTE:
        return p[0]
    if qtype == SHORT_INTEGER:
        memcpy(&narrow, p, 2)
        return narrow
    if width_of(qtype) == 4:
        return read_i32(p)
    memcpy(&wide, p, 8)
    return wide


cdef inline void store_null(int qtype, uint8_t* out) noexcept nogil:
    """Booleans and bytes have no null, and get 0."""
    cdef uint64_t double_null = 0xFFF8000000000000ULL
    cdef uint32_t real_null = 0xFFC00000U
    cdef int width = width_of(qtype)
    memset(out, 0, width)
    if qtype == REAL:
        memcpy(out, &real_null, 4)
    elif is_fraction(qtype):
        memcpy(out, &double_null, 8)
    elif qtype == CHAR:
        out[0] = c' '
    elif qtype > BYTE:
        out[width - 1] = 0x80


cdef inline bint store_fraction(double value, int target, uint8_t* out) noexcept nogil:
    cdef float narrow = <float>value
    if target == REAL:
        memcpy(out, &narrow, 4)
        return narrow == value
    memcpy(out, &value, 8)
    return True


cdef inline bint store_special(double value, int target, uint8_t* out) noexcept nogil:
    """A null, given as NaN, or an infinity."""
    cdef int64_t infinity = infinity_of(target) if value > 0 else -infinity_of(target)
    if isnan(value):
        store_null(target, out)
    elif is_fraction(target):
        store_fraction(value, target, out)
    else:
        memcpy(out, &infinity, width_of(target))
    return target != BYTE


cdef inline bint store_integer(int64_t value, int source, int target, uint8_t* out) noexcept nogil:
    cdef int64_t source_unit = unit_of(source), target_unit = unit_of(target), factor
    cdef double fraction = <double>value
    if is_fraction(target):
        return fraction < 2.0**63 and <int64_t>fraction == value and store_fraction(fraction, target, out)
    if source_unit > target_unit:
        factor = source_unit // target_unit
        if not -(INT64_MAX // factor) <= value <= INT64_MAX // factor:
            return False
        value *= factor
    elif source_unit < target_unit:
        factor = target_unit // source_unit
        if value % factor:
            return False
        value //= factor
    memcpy(out, &value, width_of(target))
    return 0 <= value <= 255 if target == BYTE else -infinity_of(target) <= value <= infinity_of(target)


cdef inline bint convert(int source, const uint8_t* p, int target, uint8_t* out) noexcept nogil:
    """Whether the value at `p` came through whole. `converts(source, target)` must hold."""
    cdef int64_t integer, infinity = infinity_of(source)
    cdef double fraction
    cdef float narrow
    if not is_fraction(source):
        integer = load_integer(source, p)
        if source == BYTE or -infinity < integer < infinity:
            return store_integer(integer, source, target, out)
        fraction = INFINITY if integer > 0 else -INFINITY
        return store_special(NAN if integer < -infinity else fraction, target, out)
    if source == REAL:
        memcpy(&narrow, p, 4)
        fraction = narrow
    else:
        memcpy(&fraction, p, 8)
    if isnan(fraction) or isinf(fraction):
        return store_special(fraction, target, out)
    if is_fraction(target):
        return store_fraction(fraction, target, out)
    if source == DATETIME:
        return fabs(fraction) < 1e8 and store_integer(llround(fraction * 86_400_000), source, target, out)
    if fabs(fraction) >= 2.0**63 or <int64_t>fraction != fraction:
        return False
    return store_integer(<int64_t>fraction, source, target, out)
