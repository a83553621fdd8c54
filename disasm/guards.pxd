cimport cython

from occlum_verify.disasm.shapes cimport Shape
from occlum_verify.disasm.table cimport ShapeTable

cdef long _MINUS_MAGIC, BASE_PAGE, CONTROL_SLOT, VAULT_SLOT

cpdef long guard_end(ShapeTable table, bytes code, long at, Shape first) except -1
cdef long _control_guard(ShapeTable table, bytes code, long at, Shape first) except -1
cdef long _vault_guard(ShapeTable table, bytes code, long at, Shape first) except -1
cdef long _gs_cfi_guard(ShapeTable table, bytes code, long at, Shape first) except -1
cdef long _mpx_cfi_guard(ShapeTable table, bytes code, long at, Shape first) except -1
cdef bint _usable(long target, long scratch) noexcept
@cython.locals(shape=Shape)
cdef long _part(
    ShapeTable table, bytes code, long at, str role, long register, long source, long offset
) except -1
cdef long _bound_checks(
    ShapeTable table, bytes code, long at, Shape first, str lower, str upper
) except -1
