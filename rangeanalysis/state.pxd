cimport cython

from occlum_verify.rangeanalysis cimport intervals
from occlum_verify.rangeanalysis.intervals cimport Pair

cdef long _NONE

cpdef long key_of(long base, long index, long scale) noexcept
cpdef long number_key(long register) noexcept
cpdef bint is_number(long key) noexcept
cdef long _mentions(long key) noexcept


@cython.final
cdef class State:
    cdef readonly long count
    cdef readonly long[::1] keys
    cdef long[::1] _bounds
    cdef int[::1] _places
    cdef long _mentioned

    cpdef Pair get(self, long key)
    cpdef void learn(self, long key, Pair fact)
    cpdef bint mentions(self, long register) noexcept
    @cython.locals(kept=long, place=long)
    cpdef void forget(self, long written)
    @cython.locals(value=Pair)
    cpdef Pair number(self, long base, long index, long scale)
    cpdef Pair near(self, long base, long index, long scale)
