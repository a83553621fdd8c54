/*
 * With --check-calls a program starts through this, which fills the table that checked_call.s reads.
 * The table moves into the vault and leaves its alias behind, so no pointer to it can be changed.
 */
#include <occlum.h>

#include "syscall.h"

enum { SYS_sa_alloc = 1030 };

extern hidden char __occlum_code_start[], __occlum_code_end[];
extern hidden char __occlum_callable[], __occlum_callable_end[];
extern hidden const int32_t __occlum_targets[], __occlum_targets_end[]; /* each from itself */

typedef int main_function(int, char **, char **);
int __libc_start_main(main_function *, int, char **, void *, void *, void *);

hidden int __occlum_checked_start(main_function *main, int argc, char **argv)
{
    const size_t table = (size_t)__occlum_callable, size = (size_t)__occlum_callable_end - table;
    const size_t code = (size_t)__occlum_code_start;
    if (__syscall(SYS_munmap, table, size) ||
        __syscall(SYS_sa_alloc, table, size, 1) != (long)table) {
        static const char message[] = "no room in the vault for the table of --check-calls\n";
        __syscall(SYS_write, 2, message, sizeof message - 1);
        __syscall(SYS_exit_group, 127);
    }
    for (size_t at = (size_t)__occlum_targets; at < (size_t)__occlum_targets_end; at += 4) {
        const size_t offset = at + (size_t)*(const int32_t *)at - code;
        if (offset < (size_t)__occlum_code_end - code)
            sa_store8((void *)(table + offset / 8), 1);
    }
    return __libc_start_main(main, argc, argv, NULL, NULL, NULL);
}
