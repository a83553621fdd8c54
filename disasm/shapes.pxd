cimport cython

from occlum_verify.disasm.accesses cimport Access

cdef long NONE, RIP, RSP


@cython.final
@cython.no_gc
cdef class Shape:
    # In the order of use, so that most instructions need one cache line.
    cdef readonly unsigned char length, displacement_size, immediate_size, bit_offset
    cdef readonly unsigned char falls_through, direct, indirect, may_open
    cdef readonly unsigned char needs_label_state, makes_return_site, quiet, looks_afar
    cdef readonly unsigned char control_from, control_to, control_load
    cdef readonly int writes
    cdef readonly tuple accesses
    cdef public object effect
    cdef readonly Access checked
    cdef readonly tuple breach
    cdef readonly str role
    cdef readonly int register, source
    cdef readonly object instruction

    cpdef inline long displacement(self, bytes code, long at)
    cpdef inline long immediate(self, bytes code, long at)
    cpdef inline long target(self, bytes code, long at)


@cython.locals(value=long)
cdef inline long _signed(bytes code, long start, long end)
