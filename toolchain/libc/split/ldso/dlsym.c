/* musl's version for x86-64 passes on its return address, which a static program never needs. */
#include <../ldso/dlsym.c>
