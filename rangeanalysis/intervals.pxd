cimport cython

ctypedef (long, long) Pair

cdef long _INFINITE, _CAP, _WIDEST, _ONES, GUARD, _BASE_HI

cpdef Pair top() noexcept
cpdef Pair window_base() noexcept
cpdef bint known(Pair a) noexcept
cpdef Pair make(long lo, long hi) noexcept
cpdef Pair add(Pair a, Pair number) noexcept
cpdef Pair scale(Pair number, long factor) noexcept
@cython.locals(ones=long)
cpdef Pair truncate(Pair number, long bits) noexcept
cpdef Pair mask(Pair number, long constant) noexcept
cpdef Pair meet(Pair a, Pair b) noexcept
cpdef Pair join(Pair a, Pair b) noexcept
cpdef Pair widen(Pair a, bint is_number) noexcept
cpdef bint within(Pair a, long lo, long hi) noexcept
cpdef bint safe(Pair near, long size) noexcept
cdef Pair _limit(long lo, long hi, long limit) noexcept
cdef long _power_up(long value) noexcept
cdef long _smear(long value) noexcept
