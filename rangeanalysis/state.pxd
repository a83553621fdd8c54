cimport cython

from occlum_verify.rangeanalysis cimport intervals
from occlum_verify.rangeanalysis.intervals cimport Pair

cpdef long key_of(long base, long index, long scale) noexcept
cpdef long near_key(long register) noexcept
cpdef long number_key(long register) noexcept
cpdef long control_key(long register) noexcept
cpdef bint is_number(long key) noexcept
cdef long _registers(long key) noexcept


@cython.final
cdef class State:
    cdef readonly long count
    cdef readonly int[::1] keys
    cdef unsigned char[::1] _held
    cdef long[::1] _bounds
    cdef long _mentioned

    cpdef inline Pair get(self, long key)
    cpdef inline int learn(self, long key, Pair fact) except -1
    cpdef inline bint is_control(self, long register) except -1
    cpdef inline bint mentions(self, long register) noexcept
    @cython.locals(place=long, key=long, kept=long, mentioned=long)
    cpdef inline int forget(self, long written) except -1
    @cython.locals(value=Pair)
    cpdef inline Pair number(self, long base, long index, long scale)
    cpdef inline Pair near(self, long base, long index, long scale)
