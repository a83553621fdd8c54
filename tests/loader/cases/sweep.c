/*
 * Gives every call bad pointers and lengths, one at a time, with all its other arguments good.
 * test_isolation.py checks that each call of the allow-list appears here.
 */
#include "cases.h"

#include <elf.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <ucontext.h>

/* musl makes these other names for the calls without the 64. */
#undef prlimit64
#undef pread64
#undef pwrite64

enum { SYS_spawn = 1000, SYS_sem_open, SYS_sem_unlink, SYS_sem_post, SYS_sem_wait, SYS_sem_getvalue, SYS_sem_allow };
enum { POINTERS = 14 };

static uintptr_t bad_pointers[POINTERS];
static const size_t bad_lengths[] = {-1, -PAGE, 1UL << 63, 1UL << 32};
static int seen, chosen, variant, variants, attempts;
static _Alignas(PAGE) char scratch[2 * PAGE];

static long P(const void *good) { return seen++ != chosen ? (long)good : (long)bad_pointers[variant]; }
static long L(size_t good) { return seen++ != chosen ? good : bad_lengths[variant % 4]; }

#define OUT P(scratch)
#define ZERO P((const char[256]){0})
#define FILE_NAME P("/work/file")
#define VECTOR P(&(struct iovec){(void *)OUT, L(8)})
#define MESSAGE P(&(struct msghdr){.msg_iov = (void *)VECTOR, .msg_iovlen = 1})
#define SIZE P(&(int){16})
#define CWD AT_FDCWD

/* Spoils each P and L among the arguments in turn. */
#define EXPECT(refused, name, ...)                                                                 \
    for (chosen = 0, seen = 1; chosen < seen; chosen++)                                            \
        for (variant = 0; variant < variants; variant++, attempts++) {                             \
            seen = 0;                                                                              \
            long a[6] = {__VA_ARGS__};                                                             \
            long result = syscall(SYS_##name, a[0], a[1], a[2], a[3], a[4], a[5]);                 \
            if (!(refused))                                                                        \
                dprintf(2, "argument %d, variant %d: %ld\n", chosen, variant, result), CHECK(!#name); \
        }
#define FAULTS(name, ...) EXPECT(result == -1 && errno == EFAULT, name, __VA_ARGS__)
#define REFUSES(name, ...) EXPECT(result == -1, name, __VA_ARGS__)

/* These take no pointer. */
#define PLAIN(...)
PLAIN(close, dup, dup2, dup3, lseek, fsync, fdatasync, ftruncate, fallocate, fadvise64, flock, fchmod,
      eventfd2, fchdir, umask, epoll_create, epoll_create1, socket, listen, shutdown, exit_group, getpid,
      getppid, getpgid, setpgid, exit, gettid, sched_yield, rt_sigreturn, pause, kill, tkill, tgkill,
      alarm, timer_getoverrun, timer_delete, getuid, geteuid, getgid, getegid, sem_post, sem_getvalue)

static int pair[2], listener;
static struct sockaddr_un name = {AF_UNIX, "\0sweep"};

static int with_data(int from, int to) { return write(to, scratch, 64), from; }
static int with_child(void) { return start("exit_with", "0"); }

static int with_connection(void)
{
    int fd = socket(AF_UNIX, SOCK_STREAM, 0);
    CHECK(!connect(fd, (void *)&name, sizeof name) && !close(fd));
    return listener;
}

static void files(void)
{
    int fd = open("/work/file", O_RDWR | O_CREAT, 0666), ends[2];
    CHECK(pwrite(fd, scratch, PAGE, 0) == PAGE && !symlink("file", "/work/link") && !pipe(ends));
    for (int i = 0; i < 2; i++) {
        FAULTS(read, i ? fd : with_data(ends[0], ends[1]), OUT, L(8))
        FAULTS(readv, i ? fd : with_data(ends[0], ends[1]), VECTOR, 1)
        FAULTS(write, i ? fd : ends[1], OUT, L(8))
        FAULTS(writev, i ? fd : ends[1], VECTOR, 1)
    }
    FAILS(syscall(SYS_readv, fd, scratch, -1), EINVAL);
    FAULTS(pread64, fd, OUT, L(8)) FAULTS(pwrite64, fd, OUT, L(8))
    FAULTS(preadv, fd, VECTOR, 1) FAULTS(pwritev, fd, VECTOR, 1)
    FAULTS(sendfile, fd, fd, ZERO, 1) FAULTS(fstat, fd, OUT) FAULTS(fstatfs, fd, OUT)
    int directory = open("/work", O_RDONLY);
    FAULTS(getdents64, directory, OUT, PAGE)
    FAULTS(fcntl, fd, F_GETLK, ZERO) FAULTS(fcntl, fd, F_SETLK, ZERO)
    FAULTS(ioctl, fd, FIONREAD, OUT) FAULTS(ioctl, fd, FIONBIO, ZERO)
    FAULTS(pipe, OUT) FAULTS(pipe2, OUT)
    FAULTS(open, FILE_NAME) FAULTS(openat, CWD, FILE_NAME)
    FAULTS(stat, FILE_NAME, OUT) FAULTS(lstat, FILE_NAME, OUT) FAULTS(newfstatat, CWD, FILE_NAME, OUT)
    FAULTS(access, FILE_NAME) FAULTS(faccessat, CWD, FILE_NAME) FAULTS(statfs, FILE_NAME, OUT)
    FAULTS(readlink, P("/work/link"), OUT, 99) FAULTS(readlinkat, CWD, P("/work/link"), OUT, 99)
    FAULTS(mkdir, FILE_NAME) FAULTS(mkdirat, CWD, FILE_NAME) FAULTS(rmdir, FILE_NAME)
    FAULTS(unlink, FILE_NAME) FAULTS(unlinkat, CWD, FILE_NAME)
    FAULTS(rename, FILE_NAME, FILE_NAME) FAULTS(renameat, CWD, FILE_NAME, CWD, FILE_NAME)
    FAULTS(link, FILE_NAME, FILE_NAME) FAULTS(linkat, CWD, FILE_NAME, CWD, FILE_NAME)
    FAULTS(symlink, FILE_NAME, FILE_NAME) FAULTS(symlinkat, FILE_NAME, CWD, FILE_NAME)
    FAULTS(chmod, FILE_NAME) FAULTS(fchmodat, CWD, FILE_NAME) FAULTS(truncate, FILE_NAME)
    FAULTS(utimensat, CWD, FILE_NAME, ZERO) FAULTS(getcwd, OUT, L(99)) FAULTS(chdir, FILE_NAME)
}

static void sockets(void)
{
    int epoll = epoll_create1(0), fresh = socket(AF_UNIX, SOCK_STREAM, 0);
    CHECK(!socketpair(AF_UNIX, SOCK_STREAM, 0, pair));
    CHECK(!bind(listener = socket(AF_UNIX, SOCK_STREAM, 0), (void *)&name, sizeof name) && !listen(listener, 9));
    CHECK(!epoll_ctl(epoll, EPOLL_CTL_ADD, pair[0], &(struct epoll_event){EPOLLOUT}));
    FAULTS(socketpair, AF_UNIX, SOCK_STREAM, 0, OUT)
    FAULTS(bind, fresh, ZERO, 16) FAULTS(connect, fresh, ZERO, 16)
    FAULTS(accept, with_connection(), OUT, SIZE) FAULTS(accept4, with_connection(), OUT, SIZE)
    FAULTS(getsockname, pair[0], OUT, SIZE) FAULTS(getpeername, pair[0], OUT, SIZE)
    FAULTS(setsockopt, pair[0], SOL_SOCKET, SO_KEEPALIVE, ZERO, 4)
    FAULTS(getsockopt, pair[0], SOL_SOCKET, SO_TYPE, OUT, SIZE)
    FAULTS(sendto, pair[0], OUT, L(8)) FAULTS(sendmsg, pair[0], MESSAGE)
    FAULTS(recvfrom, with_data(pair[0], pair[1]), OUT, L(PAGE), 0, (long)scratch, SIZE)
    FAULTS(recvmsg, with_data(pair[0], pair[1]), MESSAGE)
    FAULTS(poll, ZERO, 1, 0) FAULTS(ppoll, ZERO, 1, ZERO, ZERO, 8)
    FAULTS(select, 64, ZERO, ZERO, ZERO, ZERO)
    FAULTS(pselect6, 64, ZERO, ZERO, ZERO, ZERO, P((long[]){ZERO, 8}))
    FAULTS(epoll_ctl, epoll, EPOLL_CTL_MOD, pair[0], ZERO)
    FAULTS(epoll_wait, epoll, OUT, 4, 0) FAULTS(epoll_pwait, epoll, OUT, 4, 0, ZERO, 8)
}

static void processes(void)
{
    int timer, semaphore = syscall(SYS_sem_open, "sweep", O_CREAT, 0);
    CHECK(semaphore > 0 && !syscall(SYS_timer_create, CLOCK_MONOTONIC, 0, &timer));
    struct { int kind, fd, source, flags; long mode, path; } action;
    FAULTS(spawn, P("/bin/cases"), P((long[]){P("a"), 0}), P((long[]){P("a=b"), 0}),
           (action = (typeof(action)){3, 5, 0, 0, 0, FILE_NAME}, P(&action)), 1, ZERO)
    FAULTS(wait4, with_child(), OUT, 0, 0)
    pid_t zombie = with_child();
    FAULTS(waitid, P_PID, zombie, OUT, WEXITED | WNOWAIT)
    FAULTS(futex, ZERO, 0, 1, ZERO) FAULTS(futex, ZERO, 3, 1, 1, ZERO) FAULTS(futex, ZERO, 1, 1)
    FAULTS(arch_prctl, 0x1003, OUT)
    FAULTS(rt_sigaction, SIGUSR1, ZERO, OUT, 8) FAULTS(rt_sigprocmask, SIG_BLOCK, ZERO, OUT, 8)
    FAULTS(rt_sigpending, OUT, 8) FAULTS(rt_sigsuspend, ZERO, 8) FAULTS(rt_sigtimedwait, ZERO, 0, ZERO, 8)
    FAULTS(rt_sigqueueinfo, getpid(), 0, ZERO)
    FAULTS(sigaltstack, P(&(stack_t){(void *)OUT, 0, L(sizeof scratch)}), OUT)
    FAULTS(clock_gettime, 0, OUT) FAULTS(clock_getres, 0, OUT) FAULTS(gettimeofday, OUT) FAULTS(time, OUT)
    FAULTS(nanosleep, ZERO) FAULTS(clock_nanosleep, 0, 0, ZERO) FAULTS(times, OUT) FAULTS(getrusage, 0, OUT)
    FAULTS(setitimer, 0, ZERO, OUT) FAULTS(getitimer, 0, OUT)
    FAULTS(timer_create, 0, P(&(struct sigevent){.sigev_notify = SIGEV_NONE}), OUT)
    FAULTS(timer_settime, timer, 0, ZERO, OUT) FAULTS(timer_gettime, timer, OUT)
    FAULTS(getrandom, OUT, L(8)) FAULTS(uname, OUT) FAULTS(sysinfo, OUT) FAULTS(sched_getaffinity, 0, 128, OUT)
    FAULTS(prlimit64, 0, RLIMIT_CORE, ZERO, OUT)
    FAULTS(sem_open, P("sweep")) FAULTS(sem_unlink, P("sweep"))
    FAULTS(sem_wait, semaphore, ZERO) FAULTS(sem_allow, semaphore, ZERO)
}

static volatile long leaving;

static void *exit_clearing(void *address)
{
    leaving = syscall(SYS_set_tid_address, address);
    return (void *)syscall(SYS_exit, 0);
}

/* These take addresses that need not be mapped, so only those outside the data are bad. */
static void addresses(void)
{
    const long thread = CLONE_VM | CLONE_FS | CLONE_FILES | CLONE_SIGHAND | CLONE_THREAD | CLONE_SETTLS;
    variants = POINTERS - 1;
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

static volatile uintptr_t control_page;

static void find_control_page(int signal, siginfo_t *info, void *context)
{
    control_page = control_base() + (((ucontext_t *)context)->uc_mcontext.gregs[REG_R15] & -PAGE);
}

/* `argument` is an address in another process or in the host. */
ROLE(sweep)
{
    const Elf64_Phdr *data = (Elf64_Phdr *)getauxval(AT_PHDR);
    while (data->p_type != PT_LOAD || (data->p_flags & PF_X))
        data++;
    uintptr_t code = (uintptr_t)__occlum_code_start;
    handle(SIGUSR1, find_control_page, SA_RESETHAND);
    raise(SIGUSR1);
    /* Under policy 2: real addresses, and the "offsets" that would lead from the window to them. */
    uintptr_t other = unhex(argument) & -PAGE, base = window_base();
    uintptr_t control = base ? control_page : other, real = base ? base + (uintptr_t)scratch : other;
    const uintptr_t pointers[POINTERS] = {
        other, other - base, control, control - base, real, code, (uintptr_t)GATE, (uintptr_t)GATE - PAGE,
        (code + (data->p_vaddr & -PAGE)) - PAGE, (uintptr_t)region_end + PAGE,
        (uintptr_t)scratch + (1UL << 32), -PAGE, 1UL << 63, (uintptr_t)region_end - 1};
    memcpy(bad_pointers, pointers, sizeof pointers);
    region_end[-1] = 'x';
    variants = POINTERS;
    files();
    sockets();
    processes();
    addresses();
    printf("%d bad arguments refused\n", attempts);
}
