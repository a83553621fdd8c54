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
    @cython.locals(place=long)
    cpdef int learn(self, long key, Pair fact) except -1
    cpdef bint mentions(self, long register) noexcept
    @cython.locals(place=long)
    cpdef int forget(self, long written) except -1
    cdef inline int _drop(self, long place) except -1
    @cython.locals(value=Pair)
    cpdef Pair number(self, long base, long index, long scale)
    cpdef Pair near(self, long base, long index, long scale)
