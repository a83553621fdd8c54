cimport cython

from occlum_verify.disasm.accesses cimport Access
from occlum_verify.disasm.program cimport Program
from occlum_verify.disasm.shapes cimport Shape
from occlum_verify.rangeanalysis cimport intervals, state
from occlum_verify.rangeanalysis.effects cimport Effect
from occlum_verify.rangeanalysis.intervals cimport Pair
from occlum_verify.rangeanalysis.state cimport State

cdef long OPERAND, FS, STACK_SLACK, _LOW_HALF


@cython.final
cdef class Machine:
    cdef readonly State state
    cdef Program _program
    cdef long _stack, _data_start, _data_end
    cdef bint _split
    cdef tuple _stack_breach

    cpdef inline int enter_label(self) except -1
    cpdef inline tuple label_breach(self)
    cpdef inline Pair address(self, Access access, Shape shape, long at)
    @cython.locals(access=Access)
    cpdef inline tuple check(self, Shape shape, long at)
    @cython.locals(access=Access, control=bint)
    cpdef inline int step(self, Shape shape, long at) except -1
    cdef inline bint _yields_control(self, Shape shape, long at) except -1
    @cython.locals(displacement=long, immediate=long)
    cdef inline int _assign(self, Effect effect, Shape shape, long at) except -1
    cdef inline bint _exempt(self, Shape shape, long at) except -1
    cdef inline int _learn_inside(self, Access access, Shape shape, long at) except -1
    cdef inline long _offset(self, Access access, Shape shape, long at)
    cdef inline bint _in_data(self, Shape shape, long at, long size) except -1


@cython.locals(effect=Effect)
cdef inline Effect _effect(Shape shape)
cdef Effect _find_effect(Shape shape)
