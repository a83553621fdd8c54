cimport cython

from occlum_verify.disasm.accesses cimport Access


@cython.final
@cython.no_gc
cdef class Shape:
    cdef readonly int length, displacement_size, immediate_size, writes, bit_offset
    cdef readonly bint falls_through, direct, indirect, may_open
    cdef public int number
    cdef readonly tuple accesses, breach
    cdef public object effect
    cdef readonly str role
    cdef readonly int register, source
    cdef readonly Access checked
    cdef readonly object instruction

    cpdef long displacement(self, bytes code, long at)
    cpdef long immediate(self, bytes code, long at)
    cpdef long target(self, bytes code, long at)


@cython.locals(value=long)
cdef long _signed(bytes code, long start, long end)
