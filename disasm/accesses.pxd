cimport cython


@cython.final
@cython.no_gc
cdef class Access:
    cdef readonly long base, index, scale, size
    cdef readonly bint displaced
    cdef public long offset, segment, slack
    cdef public bint proves
