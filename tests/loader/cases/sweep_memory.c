#include "sweep.h"

#include <sys/shm.h>

static volatile long leaving;

static void *exit_clearing(void *address)
{
    leaving = syscall(SYS_set_tid_address, address);
    return (void *)syscall(SYS_exit, 0);
}

PLAIN(fork, vfork, mlockall, munlockall, shmget, return_site, shuffle)

/* These take addresses that need not be mapped, so only those outside the data are bad. */
void sweep_memory(void)
{
    const long thread = CLONE_VM | CLONE_FS | CLONE_FILES | CLONE_SIGHAND | CLONE_THREAD | CLONE_SETTLS;
    FAULTS(execve, P("/bin/missing"), P((long[]){P("cases"), 0}), P((long[]){P("A=b"), 0}))
    FAULTS(execveat, CWD, P("/bin/missing"), P((long[]){P("cases"), 0}), P((long[]){P("A=b"), 0}))
    const int segment = shmget(IPC_PRIVATE, PAGE, 0600);
    FAULTS(shmctl, segment, IPC_STAT, OUT) FAULTS(shmctl, segment, IPC_SET, OUT) FAULTS(shmctl, segment, 1000, OUT)
    REFUSES(mlock, OUT, L(PAGE)) REFUSES(mlock2, OUT, L(PAGE)) REFUSES(munlock, OUT, L(PAGE)) REFUSES(shmdt, OUT)
    /* This program has no vault. tests/vault has one that does. */
    REFUSES(sa_alloc, OUT, L(PAGE)) REFUSES(sa_free, OUT, L(PAGE))
    FAULTS(load_module, 0, OUT) REFUSES(unload_module, OUT)
    variants = POINTERS - 1;
    REFUSES(shmat, segment, OUT, SHM_REMAP | SHM_RND)
    REFUSES(mmap, OUT, L(PAGE), RW, MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS, -1)
    REFUSES(munmap, OUT, L(PAGE)) REFUSES(mprotect, OUT, L(PAGE), RW) REFUSES(msync, OUT, L(PAGE))
    REFUSES(madvise, OUT, L(PAGE), MADV_DONTNEED) REFUSES(mremap, OUT, L(PAGE), L(PAGE), MREMAP_MAYMOVE)
    REFUSES(mremap, (long)scratch, PAGE, PAGE, MREMAP_MAYMOVE | MREMAP_FIXED, OUT)
    REFUSES(arch_prctl, 0x1002, OUT)
    REFUSES(clone, thread | CLONE_PARENT_SETTID | CLONE_CHILD_SETTID, OUT, OUT, OUT, OUT)
    long end = syscall(SYS_brk, 0);
    EXPECT(result == end, brk, OUT)
    /* set_tid_address: the runtime stores a zero there when the thread ends. */
    in_thread(exit_clearing, (void *)bad_pointers[0]);
    while (!leaving || !syscall(SYS_tkill, leaving, 0))
        sched_yield();
}
