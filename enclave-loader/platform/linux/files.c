/* Open files, and waiting for them to be ready. */
#include "platform/linux/linux.h"

#include <linux/magic.h>
#include <stdio.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/file.h>
#include <sys/inotify.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/timerfd.h>

enum { DEFAULT_PIPE = 64 << 10 };

long platform_file_read(const struct cpu *cpu, int file, const struct iovec *vectors, int count,
                        int64_t offset)
{
    bool here = offset == AT_POSITION;
    if (count == 1)
        return host_call(cpu, here ? SYS_read : SYS_pread64, file, (long)vectors->iov_base,
                         (long)vectors->iov_len, offset);
    return host_call(cpu, here ? SYS_readv : SYS_preadv, file, (long)vectors, count, offset);
}

long platform_file_write(const struct cpu *cpu, int file, const struct iovec *vectors, int count,
                         int64_t offset)
{
    bool here = offset == AT_POSITION;
    if (count == 1)
        return host_call(cpu, here ? SYS_write : SYS_pwrite64, file, (long)vectors->iov_base,
                         (long)vectors->iov_len, offset);
    return host_call(cpu, here ? SYS_writev : SYS_pwritev, file, (long)vectors, count, offset);
}

long platform_file_send(const struct cpu *cpu, int to, int from, int64_t *offset, size_t size)
{
    return host_call(cpu, SYS_sendfile, to, from, (long)offset, (long)size);
}

long platform_file_seek(int file, int64_t offset, int whence)
{
    return host(lseek(file, offset, whence));
}

long platform_file_list(int directory, void *entries, unsigned size)
{
    return host(syscall(SYS_getdents64, directory, entries, size));
}

int platform_file_stat(int file, struct stat *status)
{
    return (int)host_call(NULL, SYS_fstat, file, (long)status, 0, 0);
}

int platform_file_statfs(int file, struct statfs *status)
{
    return (int)host(fstatfs(file, status));
}

int platform_file_sync(int file, bool only_data)
{
    return (int)host(only_data ? fdatasync(file) : fsync(file));
}

int platform_file_sync_all(int file)
{
    return (int)host(syncfs(file));
}

int platform_file_flush(int file, int64_t offset, int64_t size, unsigned flags)
{
    return (int)host(sync_file_range(file, offset, size, flags));
}

int platform_file_truncate(int file, int64_t size)
{
    return (int)host(ftruncate(file, size));
}

int platform_file_allocate(int file, int mode, int64_t offset, int64_t size)
{
    return (int)host(fallocate(file, mode, offset, size));
}

int platform_file_advise(int file, int64_t offset, int64_t size, int advice)
{
    return -posix_fadvise(file, offset, size, advice);
}

int platform_file_flags(int file)
{
    return (int)host(fcntl(file, F_GETFL));
}

int platform_file_set_flag(int file, int flag, bool on)
{
    if (flag == O_NONBLOCK)
        return (int)host(ioctl(file, FIONBIO, &(int){on}));
    int old = platform_file_flags(file);
    return old < 0 ? old : (int)host(fcntl(file, F_SETFL, on ? old | flag : old & ~flag));
}

void platform_file_close(int file)
{
    host_call(NULL, SYS_close, file, 0, 0, 0);
}

int platform_file_query(int file, unsigned request, void *answer)
{
    if (request != FIONREAD && request != TCGETS && request != TIOCGWINSZ)
        return -ENOTTY;
    return (int)host(ioctl(file, request, answer));
}

int platform_file_duplicate(int file)
{
    return (int)host(fcntl(file, F_DUPFD_CLOEXEC, 3));
}

struct proc_name {
    char text[32];
};

static struct proc_name proc_name(int file)
{
    struct proc_name name;
    sprintf(name.text, "/proc/self/fd/%d", file);
    return name;
}

/* O_NONBLOCK, or it would wait for another program to give up a lease. */
int platform_file_reopen(int file, int flags)
{
    const struct proc_name name = proc_name(file);
    return (int)host(open(name.text, flags | O_NONBLOCK | O_NOCTTY | O_CLOEXEC));
}

int platform_file_chmod(int file, unsigned mode)
{
    const struct proc_name name = proc_name(file);
    int error = (int)host(fchmod(file, mode));
    return error == -EBADF ? (int)host(chmod(name.text, mode)) : error;
}

int platform_file_set_times(int file, const struct timespec times[2])
{
    const struct proc_name name = proc_name(file);
    int error = (int)host(futimens(file, times));
    return error == -EBADF ? (int)host(utimensat(AT_FDCWD, name.text, times, 0)) : error;
}

int platform_file_access(int file, int mode)
{
    const struct proc_name name = proc_name(file);
    return (int)host(access(name.text, mode));
}

int platform_memory_file(bool sealable)
{
    return (int)host(memfd_create("occlum-file", MFD_CLOEXEC | (sealable ? MFD_ALLOW_SEALING : 0)));
}

int platform_file_seals(int file, bool add, unsigned seals)
{
    return (int)host(fcntl(file, add ? F_ADD_SEALS : F_GET_SEALS, seals));
}

int platform_file_path(int directory, char path[PATH_MAX])
{
    static const char mark[] = " (deleted)";
    const struct proc_name name = proc_name(directory);
    long length = host(readlink(name.text, path, PATH_MAX));
    if (length < 0 || length == PATH_MAX)
        return length < 0 ? (int)length : -ENAMETOOLONG;
    path[length] = 0;

    /* Either sign alone can be false: a name may end so, and some file systems count no links. */
    struct stat status;
    long mark_at = length - (long)strlen(mark);
    bool marked = mark_at > 0 && !strcmp(path + mark_at, mark);
    return marked && !fstat(directory, &status) && !status.st_nlink ? -ESTALE : 0;
}

int platform_file_lock_range(const struct cpu *cpu, int file, const struct flock *lock)
{
    return (int)host_call(cpu, SYS_fcntl, file, cpu ? F_OFD_SETLKW : F_OFD_SETLK, (long)lock, 0);
}

int platform_file_lock_whole(const struct cpu *cpu, int file, int type)
{
    int operation = type == F_UNLCK ? LOCK_UN : type == F_RDLCK ? LOCK_SH : LOCK_EX;
    return (int)host_call(cpu, SYS_flock, file, cpu ? operation : operation | LOCK_NB, 0, 0);
}

int platform_file_test_range(int file, struct flock *lock)
{
    return (int)host(fcntl(file, F_OFD_GETLK, lock));
}

bool platform_file_exposes_host(int file)
{
    struct statfs status;
    if (fstatfs(file, &status))
        return true;
    switch (status.f_type) {
    case PROC_SUPER_MAGIC:
    case SYSFS_MAGIC:
    case DEBUGFS_MAGIC:
    case TRACEFS_MAGIC:
    case CGROUP_SUPER_MAGIC:
    case CGROUP2_SUPER_MAGIC:
    case BPF_FS_MAGIC:
    case BINFMTFS_MAGIC:
    case SECURITYFS_MAGIC:
    case SELINUX_MAGIC:
    case EFIVARFS_MAGIC:
    case PSTOREFS_MAGIC:
    case HUGETLBFS_MAGIC: /* a mapping is rounded up to a huge page, and could cover a guard */
        return true;
    default:
        return false;
    }
}

int platform_poll(const struct cpu *cpu, struct pollfd *set, size_t count, int64_t timeout)
{
    struct timespec time;
    return (int)host_call(cpu, SYS_ppoll, (long)set, (long)count,
                          (long)host_timespec(&time, timeout), 0);
}

int platform_epoll_new(void)
{
    return (int)host(epoll_create1(EPOLL_CLOEXEC));
}

int platform_epoll_change(int epoll, int operation, int file, struct epoll_event *event)
{
    return (int)host(epoll_ctl(epoll, operation, file, event));
}

int platform_epoll_wait(const struct cpu *cpu, int epoll, void *events, int count, int64_t timeout)
{
    const int64_t unit = SECOND / 1000;
    int64_t milliseconds = timeout == NEVER ? -1 : (timeout + unit - 1) / unit;
    return (int)host_call(cpu, SYS_epoll_wait, epoll, (long)events, count,
                          milliseconds < INT_MAX ? milliseconds : INT_MAX);
}

int platform_eventfd(unsigned value, int flags)
{
    return (int)host(eventfd(value, flags | EFD_CLOEXEC));
}

int platform_timer_new(int clock, int flags)
{
    return (int)host(timerfd_create(clock, flags | TFD_CLOEXEC));
}

int platform_timer_exchange(int timer, int flags, const struct itimerspec *wanted,
                            struct itimerspec *old)
{
    return (int)host(wanted ? timerfd_settime(timer, flags, wanted, old)
                            : timerfd_gettime(timer, old));
}

int platform_watcher_new(void)
{
    return (int)host(inotify_init1(IN_NONBLOCK | IN_CLOEXEC));
}

int platform_watch_add(int watcher, int file, uint32_t mask)
{
    const struct proc_name name = proc_name(file);
    return (int)host(inotify_add_watch(watcher, name.text, mask));
}

int platform_watch_remove(int watcher, int id)
{
    return (int)host(inotify_rm_watch(watcher, id));
}

int platform_pipe(int ends[2], size_t capacity)
{
    int error = (int)host(pipe2(ends, O_CLOEXEC | O_NONBLOCK));
    if (!error && capacity > DEFAULT_PIPE)
        fcntl(ends[1], F_SETPIPE_SZ, (int)capacity);
    return error;
}
