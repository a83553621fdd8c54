/* cases NAME: one check of the vault from inside a program. It exits with 0 if that holds. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <occlum.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/shm.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <ucontext.h>
#include <unistd.h>

#define CHECK(condition) ((condition) ? (void)0 : fail(__LINE__, #condition))
#define FAILS(call, error) CHECK((long)(call) == -1 && errno == (error))
#define FAULTS(statement)                                                                          \
    do {                                                                                           \
        signal(SIGSEGV, leave);                                                                    \
        if (!sigsetjmp(back, 1)) {                                                                 \
            statement;                                                                             \
            fail(__LINE__, #statement);                                                            \
        }                                                                                          \
    } while (0)
#define CASE(name) static void name(void)

#define SECRET UINT64_C(0x5ec7e75ec7e75ec7)
#define BASES ((const volatile uint64_t *)0x10000) /* the window's, the control area's, the vault's */
#define ZEROS (MAP_PRIVATE | MAP_ANONYMOUS)
enum { PAGE = 4096, MIB = 1 << 20, RW = PROT_READ | PROT_WRITE, SYS_sa_alloc = 1030, SYS_sa_free };

static sigjmp_buf back;
static char *self;

static void fail(int line, const char *what)
{
    dprintf(2, "line %d: %s (errno %d)\n", line, what, errno);
    _exit(1);
}

static void leave(int number) { siglongjmp(back, number); }

static char *secret(size_t size, int alias)
{
    char *block = sa_alloc(size, alias, NULL);
    CHECK(block);
    sa_store64(block, SECRET);
    return block;
}

static void reap(pid_t child)
{
    int status;
    CHECK(child > 0 && waitpid(child, &status, 0) == child && status == 0);
}

CASE(words_and_blocks_come_back)
{
    char *block = sa_alloc(PAGE + 1, 0, NULL), text[40], copy[41];
    CHECK(block && sa_load64(block + 2 * PAGE - 8) == 0);
    sa_store64(block + PAGE - 3, 0x0807060504030201);
    sa_store8(block + PAGE - 3, 0x11);
    sa_store16(block + PAGE - 1, 0x3322);
    CHECK(sa_load32(block + PAGE - 3) == 0x33220211 && sa_load16(block + PAGE + 3) == 0x0807);
    sa_store32(block + PAGE, 0xaabbccdd);
    CHECK(sa_load8(block + PAGE) == 0xdd && sa_load64(block + PAGE - 3) == 0x08aabbccdd220211);
    sa_store64(block, (uintptr_t)block);
    CHECK(sa_load64(block) == (uintptr_t)block);
    for (size_t size = 0; size <= sizeof text; size++) {
        for (size_t i = 0; i < size; i++)
            text[i] = (char)(size + i);
        memset(copy, '!', sizeof copy);
        sa_write(block + 101, text, size);
        sa_read(copy, block + 101, size);
        CHECK(!memcmp(copy, text, size) && copy[size] == '!' && !sa_load8(block + 101 + size));
    }
}

CASE(plain_code_and_the_accessors_cannot_swap)
{
    static char ordinary[8];
    char *volatile block = secret(PAGE, 0);
    FAULTS((void)*(volatile char *)block);
    FAULTS(*(volatile char *)block = 0);
    FAULTS((void)*(volatile char *)(BASES[2] + (uintptr_t)block));
    FAULTS(sa_load8(ordinary));
    FAULTS(sa_load64(block + PAGE - 7));
    FAULTS(sa_store64((void *)0xffffffff, 0));
    CHECK(sa_load64(block) == SECRET);
}

CASE(the_alias_shows_each_store_and_takes_none)
{
    long offset = 1;
    char *block = sa_alloc(PAGE, 1, &offset);
    volatile uint64_t *alias = (uint64_t *)(block + offset);
    CHECK(*alias == 0);
    sa_store64(block, SECRET);
    CHECK(*alias == SECRET);
    FAULTS(*alias = 0);
    CHECK(sa_load64(block) == SECRET);
}

CASE(no_call_takes_an_address_in_the_vault)
{
    int ends[2], zero = open("/dev/zero", O_RDONLY);
    CHECK(!pipe(ends) && zero >= 0);
    for (int alias = 0; alias < 2; alias++) {
        char *block = secret(PAGE, alias), *real = (char *)(BASES[2] + (uintptr_t)block);
        char *spellings[] = {real, real - BASES[0], block};
        for (int i = 0; i < 3; i++) {
            char *at = spellings[i];
            FAILS(read(zero, at, 8), EFAULT);
            FAILS(readv(zero, &(struct iovec){at, 8}, 1), EFAULT);
            FAILS(syscall(SYS_getrandom, at, 8, 0), EFAULT);
            FAILS(syscall(SYS_uname, at), EFAULT);
            if (alias && at == block) {
                CHECK(write(ends[1], at, 8) == 8);
                continue;
            }
            FAILS(write(ends[1], at, 8), EFAULT);
            FAILS(open(at, O_RDONLY), EFAULT);
            FAILS(syscall(SYS_futex, at, 128, 0, NULL), EFAULT);
        }
        CHECK(sa_load64(block) == SECRET);
    }
    CHECK(open("/proc/self/mem", O_RDONLY) < 0);
}

CASE(no_call_changes_a_block_or_its_alias)
{
    const int segment = shmget(IPC_PRIVATE, PAGE, 0600);
    for (int alias = 0; alias < 2; alias++) {
        char *below = mmap(NULL, 4 * PAGE, RW, ZEROS, -1, 0), *block = below + PAGE;
        CHECK(!munmap(block, 2 * PAGE));
        CHECK(syscall(SYS_sa_alloc, block, 2 * PAGE, alias) == (long)block);
        sa_store64(block, SECRET);
        const struct iovec ranges[] = {
            {block, 2 * PAGE}, {block, 1}, {block + PAGE, 2 * PAGE}, {below, 4 * PAGE}};
        for (int i = 0; i < 4; i++) {
            char *at = ranges[i].iov_base;
            const size_t size = ranges[i].iov_len;
            FAILS(mmap(at, size, RW, ZEROS | MAP_FIXED, -1, 0), EPERM);
            FAILS(mmap(at, size, RW, ZEROS | MAP_FIXED_NOREPLACE, -1, 0), EEXIST);
            FAILS(munmap(at, size), EPERM);
            FAILS(mprotect(at, size, RW), ENOMEM);
            FAILS(madvise(at, size, MADV_DONTNEED), ENOMEM);
            FAILS(syscall(SYS_mremap, at, size, 8 * PAGE, MREMAP_MAYMOVE), EFAULT);
            FAILS(syscall(SYS_mremap, at, size, 1, 0), EFAULT);
            FAILS(syscall(SYS_sa_alloc, at, size, 1), EEXIST);
        }
        FAILS(shmat(segment, block, SHM_REMAP), EPERM);
        FAILS(shmdt(block), EINVAL);
        FAILS(syscall(SYS_mremap, below, PAGE, 2 * PAGE, 0), ENOMEM);
        CHECK(mmap(block, PAGE, RW, ZEROS, -1, 0) != block);
        mlockall(MCL_CURRENT | MCL_ONFAULT);
        munlockall();
        FAULTS(*(volatile char *)block = 0);
        CHECK(sa_load64(block) == SECRET && (!alias || *(volatile uint64_t *)block == SECRET));
        CHECK(sa_free(block, 2 * PAGE) && !munmap(below, 4 * PAGE));
    }
}

CASE(the_break_does_not_move_over_a_block)
{
    const long start = (syscall(SYS_brk, 0) + PAGE - 1) & -PAGE, end = start + 3 * PAGE;
    CHECK(syscall(SYS_brk, end) == end && !munmap((void *)(start + PAGE), PAGE));
    CHECK(syscall(SYS_sa_alloc, start + PAGE, PAGE, 1) == start + PAGE);
    CHECK(syscall(SYS_sa_alloc, end, PAGE, 1) == end);
    CHECK(syscall(SYS_brk, start) == end && syscall(SYS_brk, end + 1) == end);
}

/* The record of a block must not pass for that of a mapping, whatever its serial number. */
CASE(a_neighbour_never_joins_a_block)
{
    for (int round = 0; round < 2100; round++) {
        char *block = sa_alloc(PAGE, round / 3 % 2, NULL);
        char *next = mmap(block - PAGE, PAGE, RW, ZEROS | MAP_FIXED_NOREPLACE, -1, 0);
        CHECK(next == block - PAGE && !munmap(next, PAGE) && sa_free(block, PAGE));
    }
}

CASE(a_freed_block_is_wiped)
{
    for (int round = 0; round < 4; round++) {
        char *volatile block = secret(PAGE, round & 1);
        CHECK(sa_free(block, PAGE));
        FAULTS(sa_load8(block));
        FAULTS((void)*(volatile char *)block);
        CHECK(sa_alloc(PAGE, round >> 1, NULL) == block && sa_load64(block) == 0);
        CHECK(sa_free(block, PAGE));
        CHECK(mmap(block, PAGE, RW, ZEROS, -1, 0) == block && *(uint64_t *)block == 0);
        CHECK(!munmap(block, PAGE));
    }
}

CASE(a_block_in_a_data_segment_is_never_freed)
{
    static _Alignas(PAGE) char table[PAGE];
    CHECK(!munmap(table, PAGE) && syscall(SYS_sa_alloc, table, PAGE, 1) == (long)table);
    sa_store8(table, 7);
    CHECK(!sa_free(table, PAGE) && errno == EPERM && *(volatile char *)table == 7);
}

CASE(bad_arguments_change_nothing)
{
    char *above = secret(PAGE, 0), *block = secret(2 * PAGE, 0);
    char *mapped = mmap(NULL, PAGE, RW, ZEROS, -1, 0);
    CHECK(above == block + 2 * PAGE);
    CHECK(!sa_alloc(0, 0, NULL) && errno == EINVAL);
    const size_t huge[] = {-1, -PAGE, 1UL << 63, 1UL << 32, (1UL << 32) - PAGE};
    for (int i = 0; i < 5; i++)
        CHECK(!sa_alloc(huge[i], i & 1, NULL) && errno == ENOMEM && !sa_free(block, huge[i]));
    const struct iovec wrong[] = {{block, PAGE}, {block + PAGE, PAGE}, {block, 3 * PAGE}, {block, 0},
                                  {block + 1, 2 * PAGE}, {mapped, PAGE}, {NULL, PAGE},
                                  {block + (1UL << 32), 2 * PAGE}, {block + BASES[2], 2 * PAGE}};
    for (size_t i = 0; i < sizeof wrong / sizeof *wrong; i++)
        CHECK(!sa_free(wrong[i].iov_base, wrong[i].iov_len) && errno == EINVAL);
    const uint64_t taken[] = {PAGE, 0x10000, 0x11000, (uintptr_t)fail & -PAGE, (uintptr_t)mapped,
                              (uintptr_t)&back & -PAGE, 0xfffff000};
    for (size_t i = 0; i < sizeof taken / sizeof *taken; i++)
        FAILS(syscall(SYS_sa_alloc, taken[i], PAGE, 1), EEXIST);
    FAILS(syscall(SYS_sa_alloc, BASES[0], PAGE, 1), EINVAL);
    FAILS(syscall(SYS_sa_alloc, -BASES[0], PAGE, 1), EINVAL);
    FAILS(syscall(SYS_sa_alloc, 0, PAGE, 2), EINVAL);
    CHECK(sa_load64(block) == SECRET && sa_load64(above) == SECRET);
    CHECK(sa_free(block, PAGE + 1) && !sa_free(block, PAGE + 1));
}

/* The limit is 16 MiB. */
CASE(blocks_count_once_towards_the_limit)
{
    for (int alias = 0; alias < 2; alias++) {
        char *block = secret(10 * MIB, alias);
        CHECK(!sa_alloc(10 * MIB, 0, NULL) && errno == ENOMEM);
        FAILS(mmap(NULL, 10 * MIB, RW, ZEROS, -1, 0), ENOMEM);
        CHECK(sa_free(block, 10 * MIB));
        char *mapped = mmap(NULL, 10 * MIB, RW, ZEROS, -1, 0);
        CHECK(mapped != MAP_FAILED && !sa_alloc(10 * MIB, alias, NULL) && !munmap(mapped, 10 * MIB));
    }
}

/* All processes together have 24 MiB. */
CASE(a_fork_pays_for_its_copy)
{
    char *block = secret(13 * MIB, 0);
    FAILS(fork(), ENOMEM);
    CHECK(sa_free(block, 13 * MIB) && secret(MIB, 0));
    const pid_t child = fork();
    if (!child)
        _exit(0);
    reap(child);
}

CASE(a_fork_gets_a_copy)
{
    char *hidden = secret(2 * PAGE, 0), *shown = secret(PAGE, 1);
    const uint64_t vault = BASES[2];
    for (int round = 0; round < 4; round++) { /* so that a window could be used again */
        const pid_t child = fork();
        if (!child) {
            CHECK(BASES[2] != vault && sa_load64(hidden) == SECRET && !sa_load64(hidden + PAGE));
            CHECK(sa_load64(shown) == SECRET);
            sa_store64(hidden + PAGE, 1);
            sa_store64(shown, 2);
            CHECK(*(volatile uint64_t *)shown == 2);
            FAULTS(*(volatile char *)shown = 0);
            FAULTS((void)*(volatile char *)hidden);
            FAILS(munmap(shown, PAGE), EPERM);
            FAULTS(sa_load8(shown - PAGE));
            CHECK(secret(PAGE, 1) == shown - PAGE && sa_free(hidden, 2 * PAGE));
            _exit(0);
        }
        reap(child);
        CHECK(!sa_load64(hidden + PAGE) && *(volatile uint64_t *)shown == SECRET);
    }
}

CASE(vfork_shares_it_and_exec_starts_afresh)
{
    char *volatile block = secret(PAGE, 0);
    const pid_t child = vfork();
    if (!child) {
        sa_store64(block + 8, 7);
        execl(self, self, "the_vault_starts_empty", NULL);
        _exit(1);
    }
    reap(child);
    CHECK(sa_load64(block) == SECRET && sa_load64(block + 8) == 7);
    execl(self, self, "the_vault_starts_empty", NULL);
    CHECK(!"exec");
}

CASE(the_vault_starts_empty)
{
    char *block = sa_alloc(4 * MIB, 0, NULL);
    for (size_t at = 0; at < 4 * MIB; at += PAGE)
        CHECK(sa_load64(block + at) == 0);
}

static char *volatile missing;

static void supply(int number, siginfo_t *info, void *context)
{
    const greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
    int real = 0;
    for (int i = 0; i < REG_RIP; i++)
        real |= (uint64_t)registers[i] == BASES[2] + (uintptr_t)missing;
    CHECK(number == SIGSEGV && info->si_addr == missing && real);
    CHECK(secret(PAGE, 0) == missing);
}

CASE(a_fault_in_the_guard_can_be_mended)
{
    CHECK(sa_free(missing = secret(PAGE, 0), PAGE));
    sigaction(SIGSEGV, &(struct sigaction){.sa_sigaction = supply, .sa_flags = SA_SIGINFO}, NULL);
    CHECK(sa_load64(missing) == SECRET);
}

static void redirect(int number, siginfo_t *info, void *context)
{
    greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
    for (int i = 0; i < REG_RIP; i++)
        if (number && (uint64_t)registers[i] == BASES[2] + (uintptr_t)info->si_addr)
            registers[i] = (greg_t)BASES[1];
}

/* These three must end the program. */
static void edits_the_pointer_inside_the_guard(void)
{
    sigaction(SIGSEGV, &(struct sigaction){.sa_sigaction = redirect, .sa_flags = SA_SIGINFO}, NULL);
    sa_store64((void *)PAGE, 1);
}

static void fork_and_mend(int number)
{
    int status;
    const pid_t child = fork();
    if (child)
        _exit(waitpid(child, &status, 0) == child && number ? 128 + WTERMSIG(status) : 1);
    secret(PAGE, 0);
}

static void resumes_the_guard_in_a_fork(void)
{
    CHECK(sa_free(missing = secret(PAGE, 0), PAGE));
    signal(SIGSEGV, fork_and_mend);
    sa_store64(missing, 1);
}

static void uses_a_plain_pointer(void) { *(volatile char *)secret(PAGE, 0) = 0; }

static volatile int ticks;

static void tick(int number) { ticks += number == SIGALRM; }

CASE(signals_lose_no_access)
{
    char *block = sa_alloc(PAGE, 0, NULL);
    uint64_t count = 0;
    signal(SIGALRM, tick);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 200}, {0, 200}}, NULL);
    for (; ticks < 200; count++)
        sa_store64(block, sa_load64(block) + 1);
    CHECK(sa_load64(block) == count);
}

static void *scribble(void *unused)
{
    const int zero = open("/dev/urandom", O_RDONLY);
    for (char *at; (at = missing);)
        if (read(zero, at, 8) > 0)
            ticks++;
    return unused;
}

CASE(a_new_alias_is_never_writable)
{
    pthread_t other;
    CHECK(!pthread_create(&other, NULL, scribble, (missing = (char *)PAGE, NULL)));
    for (int round = 0; round < 1000; round++) {
        char *block = missing = sa_alloc(PAGE, 1, NULL);
        CHECK(!sa_load64(block) && sa_free(block, PAGE));
    }
    missing = NULL;
    CHECK(!pthread_join(other, NULL) && !ticks);
}

int main(int argc, char **argv)
{
    self = argv[0];
#define RUN(name)                                                                                  \
    if (argc == 2 && !strcmp(argv[1], #name))                                                      \
        return name(), 0;
#include "names.h"
    return 98;
}
