cimport cython

cdef bint _is_reserved_nop(instruction, str name) except -1
cdef tuple _forbidden(instruction, str name, list kinds, str profile)
cdef str _ambiguous_prefixes(instruction, str name, list kinds, bytes prefixes)
@cython.locals(count=long, prefix=cython.uchar)
cdef long _count(bytes prefixes, bytes wanted) except -1
