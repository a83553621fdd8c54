/* With glibc, C++ always has fseeko64 and its kin, and programs rely on that. musl must be asked. */
#if defined _GNU_SOURCE && !defined _LARGEFILE64_SOURCE
#define _LARGEFILE64_SOURCE 1
#endif

#include_next <features.h>
