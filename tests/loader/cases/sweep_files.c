#include "sweep.h"

PLAIN(close, dup, dup2, dup3, lseek, fsync, fdatasync, ftruncate, fallocate, fadvise64, flock, fchmod,
      eventfd2, fchdir, umask, epoll_create, epoll_create1, sem_post, sem_getvalue, close_range,
      sync, syncfs, sync_file_range, fchown, timerfd_create, inotify_init, inotify_init1, inotify_rm_watch)

void sweep_files(void)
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
    FAULTS(mknod, FILE_NAME) FAULTS(mknodat, CWD, FILE_NAME) FAULTS(renameat2, CWD, FILE_NAME, CWD, FILE_NAME)
    FAULTS(chown, FILE_NAME) FAULTS(lchown, FILE_NAME) FAULTS(fchownat, CWD, FILE_NAME)
    FAULTS(statx, CWD, FILE_NAME, 0, 0, OUT) FAULTS(faccessat2, CWD, FILE_NAME) FAULTS(memfd_create, FILE_NAME)
    int timer = syscall(SYS_timerfd_create, 0, 0), watcher = syscall(SYS_inotify_init);
    FAULTS(timerfd_settime, timer, 0, ZERO, OUT) FAULTS(timerfd_gettime, timer, OUT)
    FAULTS(inotify_add_watch, watcher, FILE_NAME, 1) FAULTS(copy_file_range, fd, ZERO, fd, ZERO, 1)
    int in_memory = open("/tmp/file", O_RDWR | O_CREAT, 0666), text = open("/etc/passwd", O_RDONLY);
    CHECK(write(in_memory, scratch, PAGE) == PAGE);
    FAULTS(pread64, in_memory, OUT, L(8)) FAULTS(write, in_memory, OUT, L(8)) FAULTS(pread64, text, OUT, L(8))
    directory = open("/tmp", O_RDONLY);
    FAULTS(getdents64, directory, OUT, PAGE)
}
