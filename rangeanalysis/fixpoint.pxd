cimport cython

from occlum_verify.disasm.program cimport Program
from occlum_verify.disasm.shapes cimport Shape
from occlum_verify.rangeanalysis cimport intervals, state
from occlum_verify.rangeanalysis.intervals cimport Pair
from occlum_verify.rangeanalysis.state cimport State
from occlum_verify.rangeanalysis.transfer cimport Machine


@cython.final
cdef class Analysis:
    cdef readonly Machine machine
    cdef readonly long steps
    cdef readonly bint quick
    cdef State _state
    cdef Program _program
    cdef object _faults
    cdef long _budget, _used, _sweep, _others
    cdef long[::1] _words
    cdef int[::1] _entries
    cdef list _behind
    cdef set _failed
    cdef bint _settled

    cpdef replay(self, long start, object visit)
    @cython.locals(start=long, end=long, reached=bint)
    cdef void _solve(self)
    @cython.locals(to_root=bint, last=bint, shape=Shape, at=long, following=long, skipped=long)
    cdef long _run(self, long start, object visit, bint quick) except -1
    @cython.locals(number=long, entry=long, word=long)
    cdef inline void _enter(self, long start)
    @cython.locals(entry=long, changed=bint)
    cdef inline bint _edge(self, long target) except -1
    @cython.locals(number=long, entry=long, word=long, key=long)
    cdef bint _store(self, long target) except -1
    @cython.locals(number=long, word=long, key=long, old=Pair, changed=bint)
    cdef bint _weaken(self, long entry) except -1
    cdef void _fail(self, long start, long at, tuple breach)
