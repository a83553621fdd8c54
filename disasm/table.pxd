cimport cython

from occlum_verify.disasm.shapes cimport Shape


@cython.final
cdef class ShapeTable:
    cdef readonly object policy
    cdef readonly list shapes
    cdef int[::1] _edges
    cdef long _nodes

    @cython.locals(edge=long, end=long, byte=cython.uchar, shape=Shape)
    cpdef inline Shape lookup(self, bytes code, long at)

    @cython.locals(node=long, head=bytes, byte=cython.uchar, shape=Shape)
    cdef Shape _learn(self, bytes code, long at)
