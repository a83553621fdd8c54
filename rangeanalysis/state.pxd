cimport cython

from occlum_verify.rangeanalysis cimport intervals
from occlum_verify.rangeanalysis.intervals cimport Pair

cdef long _NEAR, _SUM, _ONE
cdef bytes _KEY_OF_BIT

cpdef long key_of(long base, long index, long scale) noexcept
cpdef long number_key(long register) noexcept
cpdef bint is_number(long key) noexcept
cdef long _terms(long key) noexcept


@cython.final
cdef class State:
    cdef readonly long count
    cdef readonly long[::1] keys
    cdef unsigned char[::1] _listed
    cdef long[::1] _bounds
    cdef long _held, _sums

    cdef inline bint _holds(self, long key) except -1
    cdef inline int _hold(self, long key) except -1
    cpdef inline Pair get(self, long key)
    cpdef inline int learn(self, long key, Pair fact) except -1
    cpdef inline bint mentions(self, long register) except -1
    @cython.locals(place=long, lost=long)
    cpdef inline int forget(self, long written) except -1
    @cython.locals(held=long, place=long, lowest=long)
    cpdef long list_keys(self) except -1
    @cython.locals(value=Pair)
    cpdef inline Pair number(self, long base, long index, long scale)
    cpdef inline Pair near(self, long base, long index, long scale)
