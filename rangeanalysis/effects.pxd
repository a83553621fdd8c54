cimport cython


@cython.final
@cython.no_gc
cdef class Effect:
    cdef public long register, base, index, scale, bits
    cdef public long constant, displacement_factor, immediate_factor
    cdef public bint masked, relative, disagrees, needs_base
