cimport cython

cdef bint _is_reserved_nop(instruction, str name, bytes body) except -1
cdef str _undefined_opcode(instruction, str name, bytes body)
cdef tuple _forbidden(instruction, str name, list kinds, policy)
cdef str _ambiguous_prefixes(instruction, str name, list kinds, bytes prefixes)
@cython.locals(count=long, prefix=cython.uchar)
cdef long _count(bytes prefixes, bytes wanted) except -1
