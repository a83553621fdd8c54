cimport cython

from occlum_verify.disasm cimport guards
from occlum_verify.disasm.shapes cimport Shape
from occlum_verify.disasm.table cimport ShapeTable

cdef int _START, _INSIDE, _LABEL, _TARGET, _GUARDED, _RETURN_SITE, LABEL_SIZE


@cython.final
cdef class Program:
    cdef readonly bytes code
    cdef readonly long address, size
    cdef readonly object faults
    cdef ShapeTable _table
    cdef int[::1] _marks, _branches
    cdef long _waiting

    cpdef inline Shape shape_at(self, long at)
    cpdef inline bint is_label(self, long at) except -1
    cpdef inline bint is_root(self, long at) except -1
    cpdef inline bint starts_block(self, long at) except -1
    cpdef inline bint in_guard(self, long at) except -1
    cpdef long next_block(self, long at) except -1
    @cython.locals(at=long)
    cdef void _walk(self)
    cdef int _follow(self, long at, long source) except -1
    cpdef inline long skip_quiet(self, long at) except -1
    cdef inline long _take(self, long at, long source) except -2
    cdef inline long _take_other(self, long at, long summary) except -2
    @cython.locals(inner=long)
    cdef inline bint _claim(self, long at, long end) except -1
    cdef inline int _record(self, long at, Shape shape, bint guarded) except -1
    cdef long _fault(self, str rule, long at, str message) except -2
