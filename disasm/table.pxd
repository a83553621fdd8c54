cimport cython

from occlum_verify.disasm.shapes cimport Shape

cdef int LENGTH, QUIET, MAY_OPEN, _NUMBER_SHIFT


@cython.final
cdef class ShapeTable:
    cdef readonly object policy
    cdef readonly list shapes
    cdef int[::1] _edges
    cdef long _nodes
    cdef object _may_skip

    cpdef inline Shape lookup(self, bytes code, long at)
    @cython.locals(number=long)
    cpdef inline Shape shape(self, long summary)
    @cython.locals(edge=long, end=long, byte=cython.uchar)
    cpdef inline long summary(self, bytes code, long at) except -1

    @cython.locals(node=long, head=bytes, byte=cython.uchar, shape=Shape)
    cdef long _learn(self, bytes code, long at) except -1
