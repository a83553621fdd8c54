cimport cython

from occlum_verify.disasm cimport guards
from occlum_verify.disasm.shapes cimport Shape
from occlum_verify.disasm.table cimport ShapeTable

cdef int _START, _INSIDE, _LABEL, _TARGET, _GUARD, _LABEL_SIZE


@cython.final
cdef class Program:
    cdef readonly bytes code
    cdef readonly long address, size
    cdef readonly object faults
    cdef ShapeTable _table
    cdef unsigned char[::1] _marks
    cdef int[::1] _numbers
    cdef list _branches

    @cython.locals(number=long)
    cpdef Shape shape_at(self, long at)
    cpdef bint is_label(self, long at) except -1
    cpdef bint starts_block(self, long at) except -1
    cpdef bint in_guard(self, long at) except -1
    cpdef long next_label(self, long at) except -1
    cpdef long next_block(self, long at) except -1
    @cython.locals(at=long)
    cdef void _walk(self)
    cdef void _follow(self, long at, long source)
    @cython.locals(inner=long)
    cdef long _take(self, long at, long source) except -2
    cdef int _record(self, long at, Shape shape, bint guarded) except -1
    cdef long _fault(self, str rule, long at, str message) except -2
