/* With glibc, C++ always has fseeko64 and its kin, and programs rely on that. musl must be asked. */
#if defined _GNU_SOURCE && !defined _LARGEFILE64_SOURCE
#define _LARGEFILE64_SOURCE 1
#endif

/* libc++ puts these builtins in signatures, which g++ refuses. Under other names it does without
   them. Its __config includes this file before any is used. */
#if !defined __clang__ && __GNUC__ >= 14
#define __add_lvalue_reference __occlum_add_lvalue_reference
#define __add_pointer __occlum_add_pointer
#define __add_rvalue_reference __occlum_add_rvalue_reference
#define __decay __occlum_decay
#define __remove_all_extents __occlum_remove_all_extents
#define __remove_extent __occlum_remove_extent
#define __remove_pointer __occlum_remove_pointer
#endif

#include_next <features.h>
