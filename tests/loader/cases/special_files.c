/* FIFOs, timerfd, inotify, SIGIO, and the newer calls on paths. Each runs in a grant and in memory. */
#include "cases.h"

#include <limits.h>
#include <sys/epoll.h>
#include <sys/inotify.h>
#include <sys/ioctl.h>
#include <sys/select.h>
#include <sys/statvfs.h>
#include <sys/timerfd.h>

#define IN_BOTH_PLACES for (int place = 0; place < 2 && !chdir(place ? "/tmp" : "/work"); place++)

enum { SYS_statx_ = 332, NOREPLACE = 1, EXCHANGE = 2 };

static int events_of(int fd)
{
    struct pollfd entry = {fd, POLLIN | POLLOUT};
    return poll(&entry, 1, 0), entry.revents;
}

static unsigned mode_at(const char *path)
{
    struct stat status;
    return lstat(path, &status) ? 0 : status.st_mode;
}

CASE(a_fifo_follows_its_readers_and_writers)
{
    CHECK(signal(SIGPIPE, SIG_IGN) != SIG_ERR);
    IN_BOTH_PLACES {
        CHECK(!mkfifo("queue", 0666) && mode_at("queue") == (S_IFIFO | 0644));
        CHECK(!chmod("queue", 0600) && mode_at("queue") == (S_IFIFO | 0600) && !link("queue", "same"));
        FAILS(mkfifo("queue", 0600), EEXIST);
        FAILS(open("queue", O_WRONLY | O_NONBLOCK), ENXIO);
        int in = open("queue", O_RDONLY | O_NONBLOCK);
        CHECK(!events_of(in) && holds(in, ""));
        int out = open("same", O_WRONLY | O_TRUNC);
        FAILS(read(in, &(char){0}, 1), EAGAIN);
        FAILS(lseek(in, 0, SEEK_SET), ESPIPE);
        CHECK(!unlink("same") && write(out, "one", 3) == 3 && events_of(in) == POLLIN && !close(out));
        CHECK(events_of(in) == (POLLIN | POLLHUP) && holds(in, "one") && holds(in, ""));
        CHECK((out = open("queue", O_WRONLY)) > 0 && write(out, "lost", 4) == 4 && !close(in));
        FAILS(write(out, "x", 1), EPIPE);
        CHECK(!close(out) && (in = open("queue", O_RDWR)) > 0 && events_of(in) == POLLOUT);
        CHECK(!fchmod(in, 0640) && mode_at("queue") == (S_IFIFO | 0640) && write(in, "both", 4) == 4 && holds(in, "both") && !close(in));
        FAILS(truncate("queue", 0), EINVAL);
    }
}

ROLE(write_to_the_fifo) { write_file("queue", "sent"); }

static void ignore(int signal, siginfo_t *info, void *context) {}

CASE(opening_a_fifo_waits_for_the_other_side)
{
    handle(SIGALRM, ignore, 0);
    IN_BOTH_PLACES {
        CHECK(!mkfifo("queue", 0600));
        tick_every(2000);
        FAILS(open("queue", O_RDONLY), EINTR);
        FAILS(open("queue", O_WRONLY), EINTR);
        tick_every(0);
        for (int i = 0; i < 10; i++) {
            pid_t writer = start("write_to_the_fifo", NULL);
            int in = open("queue", O_RDONLY);
            CHECK(holds(in, "sent") && holds(in, "") && !close(in) && !finish(writer));
        }
    }
}

ROLE(hold_a_fifo_open)
{
    CHECK(!mkfifo("/work/queue", 0666));
    int fd = open("/work/queue", O_RDWR | O_NONBLOCK);
    CHECK(write(fd, "inside", 6) == 6);
    ready();
    CHECK(holds(0, "!") && holds(fd, "inside"));
}

static void *exchange_with_the_fifo(void *unused)
{
    for (;;)
        CHECK(!syscall(SYS_renameat2, AT_FDCWD, "/work/plain", AT_FDCWD, "/work/fifo", EXCHANGE));
}

ROLE(try_the_hosts_fifo)
{
    CHECK(dup2(open("/work/fifo", O_PATH), 9) == 9 && !chmod("/work/fifo", 01777));
    FAILS(open("/work/fifo", O_RDONLY), EACCES);
    FAILS(open("/work/fifo", O_RDWR), EACCES);
    FAILS(open("/dev/fd/9", O_RDWR), EACCES);
    FAILS(fexecve(9, (char *[]){"fifo", NULL}, environ), EACCES);
    FAILS(truncate("/work/fifo", 0), EINVAL);

    write_file("/work/plain", "");
    in_thread(exchange_with_the_fifo, NULL);
    for (int i = 0; i < 100000; i++)
        close(open("/work/plain", O_WRONLY));
}

CASE(truncate_does_not_open_a_fifo)
{
    IN_BOTH_PLACES {
        CHECK(!mkfifo("queue", 0600));
        int in = open("queue", O_RDONLY | O_NONBLOCK);
        FAILS(truncate("queue", 0), EINVAL);
        FAILS(truncate(".", 0), EISDIR);
        CHECK(!events_of(in));
    }
}

CASE(mknod_makes_files_and_sockets)
{
    IN_BOTH_PLACES {
        CHECK(!mknod("plain", 0666, 0) && mode_at("plain") == (S_IFREG | 0644));
        CHECK(!mknod("socket", S_IFSOCK | 0600, 0) && mode_at("socket") == (S_IFSOCK | 0600));
        CHECK(open("socket", O_RDONLY) == -1);
        FAILS(mknod("directory", S_IFDIR, 0), EPERM);
        FAILS(mknod("nonsense", S_IFMT, 0), EINVAL);
        if (!ON_LINUX)
            FAILS(mknod("device", S_IFCHR | 0666, 0x101), EPERM);
    }
    FAILS(mkfifo("/ro/queue", 0600), EROFS);
}

CASE(a_timerfd_counts_and_polls)
{
    struct itimerspec old, hour = {.it_value = {3600}}, often = {{0, 1000000}, {0, 1000000}};
    uint64_t ticks;
    int timer = timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK), epoll = epoll_create1(0);
    CHECK(!timerfd_settime(timer, 0, &hour, NULL) && !timerfd_gettime(timer, &old) && old.it_value.tv_sec > 1800);
    FAILS(read(timer, &ticks, 8), EAGAIN);
    CHECK(!epoll_ctl(epoll, EPOLL_CTL_ADD, timer, &(struct epoll_event){EPOLLIN}));
    CHECK(!timerfd_settime(timer, 0, &often, &old) && old.it_value.tv_sec > 1800);
    CHECK(epoll_wait(epoll, &(struct epoll_event){0}, 1, -1) == 1 && read(timer, &ticks, 8) == 8 && ticks);
    CHECK(!fcntl(timer, F_SETFL, 0) && read(timer, &ticks, 8) == 8);
    FAILS(read(timer, &ticks, 4), EINVAL);
    FAILS(timerfd_gettime(epoll, &old), EINVAL);
    FAILS(timerfd_create(CLOCK_PROCESS_CPUTIME_ID, 0), EINVAL);
}

/* ---- inotify ----------------------------------------------------------------------------------- */

static uint32_t cookie;

/* Reads one event, whose name has fewer than 16 bytes. */
static int next_is(int watcher, int id, uint32_t mask, const char *name)
{
    union {
        struct inotify_event event;
        char room[32];
    } got = {0};
    long size = *name ? 32 : 16;
    if (read(watcher, &got, size) == size && got.event.wd == id && got.event.mask == mask && !strcmp(got.event.name, name))
        return cookie = got.event.cookie, 1;
    return dprintf(2, "event %d %x %s\n", got.event.wd, got.event.mask, got.event.name), 0;
}

CASE(inotify_reports_what_happens_in_a_directory)
{
    IN_BOTH_PLACES {
        int size, watcher = inotify_init1(IN_NONBLOCK);
        CHECK(!mkdir("watched", 0700));
        int id = inotify_add_watch(watcher, "watched", IN_ALL_EVENTS & ~(IN_ACCESS | IN_CLOSE_NOWRITE));
        CHECK(id == 1 && !events_of(watcher));
        int fd = open("watched/a", O_WRONLY | O_CREAT, 0600);
        CHECK(write(fd, "1", 1) == 1 && write(fd, "2", 1) == 1 && !close(fd) && !chmod("watched/a", 0644));
        CHECK(events_of(watcher) == POLLIN && !ioctl(watcher, FIONREAD, &size) && size == 5 * 32);
        FAILS(read(watcher, &(char[20]){0}, 20), EINVAL);
        const uint32_t first[] = {IN_CREATE, IN_OPEN, IN_MODIFY, IN_CLOSE_WRITE, IN_ATTRIB};
        for (int i = 0; i < 5; i++)
            CHECK(next_is(watcher, id, first[i], "a"));
        CHECK(!events_of(watcher) && !rename("watched/a", "watched/b") && next_is(watcher, id, IN_MOVED_FROM, "a"));
        uint32_t from = cookie;
        CHECK(next_is(watcher, id, IN_MOVED_TO, "b") && cookie == from && from);

        /* It follows a rename, and what is read after its end is whole. */
        CHECK(!rename("watched", "moved") && !mkdir("moved/c", 0700) && !rmdir("moved/c"));
        CHECK(!unlink("moved/b") && !rmdir("moved"));
        CHECK(next_is(watcher, id, IN_MOVE_SELF, "") && next_is(watcher, id, IN_CREATE | IN_ISDIR, "c"));
        CHECK(next_is(watcher, id, IN_DELETE | IN_ISDIR, "c") && next_is(watcher, id, IN_DELETE, "b"));
        CHECK(next_is(watcher, id, IN_DELETE_SELF, "") && next_is(watcher, id, IN_IGNORED, ""));
        FAILS(read(watcher, &(char[32]){0}, 32), EAGAIN);
        FAILS(inotify_rm_watch(watcher, id), EINVAL);
    }
}

static void *change_the_file(void *unused) { return write_file("file", "changed"), NULL; }

CASE(inotify_takes_linuxs_flags)
{
    int watcher = inotify_init();
    IN_BOTH_PLACES {
        write_file("file", "");
        int id = inotify_add_watch(watcher, "file", IN_ATTRIB);
        CHECK(id > 0 && inotify_add_watch(watcher, "./file", IN_CLOSE_WRITE | IN_MASK_ADD) == id);
        FAILS(inotify_add_watch(watcher, "file", IN_OPEN | IN_MASK_CREATE), EEXIST);
        FAILS(inotify_add_watch(watcher, "file", IN_OPEN | IN_ONLYDIR), ENOTDIR);
        FAILS(inotify_add_watch(watcher, "file", 0), EINVAL);
        FAILS(inotify_add_watch(watcher, "missing", IN_OPEN), ENOENT);
        FAILS(inotify_add_watch(0, "file", IN_OPEN), EINVAL);
        pthread_t changer = in_thread(change_the_file, NULL);
        CHECK(next_is(watcher, id, IN_CLOSE_WRITE, "") && !join(changer));
        CHECK(!chmod("file", 0600) && next_is(watcher, id, IN_ATTRIB, ""));
        CHECK(!inotify_rm_watch(watcher, id) && next_is(watcher, id, IN_IGNORED, ""));
        id = inotify_add_watch(watcher, ".", IN_DELETE | IN_ONESHOT);
        CHECK(!unlink("file") && next_is(watcher, id, IN_DELETE, "file") && next_is(watcher, id, IN_IGNORED, ""));
    }
    CHECK(inotify_add_watch(watcher, "/dev", IN_CREATE) > 0);
}

SANDBOX_CASE(a_full_queue_of_events_says_so, "Linux's limit is a setting")
{
    int watcher = inotify_init1(IN_NONBLOCK), id = inotify_add_watch(watcher, "/tmp", IN_CREATE | IN_DELETE);
    for (int i = 0; i < 8200; i++)
        CHECK(!symlink("x", "/tmp/a") && !unlink("/tmp/a"));
    for (int i = 0; i < 16384; i++)
        CHECK(next_is(watcher, id, i % 2 ? IN_DELETE : IN_CREATE, "a"));
    CHECK(next_is(watcher, -1, IN_Q_OVERFLOW, "") && !events_of(watcher));
}

static int watch_all(int watcher)
{
    char path[32];
    int count = 0;
    while (sprintf(path, "/work/%d", count), close(open(path, O_CREAT, 0600)), inotify_add_watch(watcher, path, IN_MODIFY) > 0)
        count++;
    return errno == ENOSPC ? count : 0;
}

ROLE(take_all_watches)
{
    CHECK(watch_all(inotify_init()) > 1000 && !watch_all(inotify_init()));
    ready(), pause();
}

ROLE(take_all_watchers)
{
    int count = 0;
    while (inotify_add_watch(inotify_init(), "/work", IN_DELETE) > 0)
        count++;
    CHECK(errno == ENOSPC && count > 10);
    ready(), pause();
}

SANDBOX_CASE(no_process_takes_all_of_the_hosts_watches, "limits")
{
    for (int i = 0; i < 4; i++) { /* the second time, with what was given back */
        pid_t child = start_and_hear(i % 2 ? "take_all_watchers" : "take_all_watches", NULL);
        int watcher = inotify_init();
        CHECK(inotify_add_watch(watcher, "/work", IN_DELETE) > 0 && !close(watcher));
        CHECK(!kill(child, SIGKILL) && finish(child) == -SIGKILL);
    }
}

/* Prints the names that the host changes in /work/a/b, until its watch ends. */
ROLE(print_watched_names)
{
    char bytes[4096];
    int watcher = inotify_init();
    CHECK(inotify_add_watch(watcher, "/work/a/b", IN_CREATE | IN_DELETE) > 0);
    for (long size; (ready(), holds(0, "!")) && (size = read(watcher, bytes, sizeof bytes)) > 0;)
        for (struct inotify_event *event = (void *)bytes; (char *)event < bytes + size;
             event = (void *)(event->name + event->len)) {
            dprintf(2, "%s ", event->mask & IN_IGNORED ? "ended" : event->name);
        }
}

/* ---- Other calls ------------------------------------------------------------------------------- */

static int rename_with(const char *from, const char *to, int flags)
{
    return syscall(SYS_renameat2, AT_FDCWD, from, AT_FDCWD, to, flags);
}

CASE(renameat2_keeps_or_exchanges)
{
    IN_BOTH_PLACES {
        write_file("a", "file");
        CHECK(!mkdir("b", 0700) && !mkdir("b/c", 0700));
        FAILS(rename_with("a", "b", NOREPLACE), EEXIST);
        FAILS(rename_with("a", "none", EXCHANGE), ENOENT);
        FAILS(rename_with("b", "b/c", EXCHANGE), EINVAL);
        FAILS(rename_with("b/c", "b", EXCHANGE), EINVAL);
        FAILS(rename_with("a", "b", NOREPLACE | EXCHANGE), EINVAL);
        struct stat status;
        CHECK(!rename_with("a", "b/c", EXCHANGE) && holds(open("a/../b/c", O_RDONLY), "file"));
        CHECK(!stat("b", &status) && status.st_nlink <= 2 && !rename_with("b", "d", NOREPLACE));
    }
}

CASE(copy_file_range_copies_between_offsets)
{
    IN_BOTH_PLACES {
        write_file("from", "0123456789");
        int from = open("from", O_RDWR), to = open("to", O_RDWR | O_CREAT, 0600), ends[2];
        off_t start = 6, end = 2;
        CHECK(copy_file_range(from, NULL, to, NULL, 3, 0) == 3 && copy_file_range(from, &start, to, &end, 99, 0) == 4);
        CHECK(start == 10 && end == 6 && lseek(from, 0, SEEK_CUR) == 3 && holds(to, "789"));
        CHECK(!copy_file_range(from, &start, to, NULL, 1, 0) && !pipe(ends));
        FAILS(copy_file_range(from, &(off_t){0}, from, &(off_t){2}, 5, 0), EINVAL);
        FAILS(copy_file_range(from, NULL, ends[1], NULL, 1, 0), EINVAL);
        FAILS(copy_file_range(from, NULL, to, NULL, 1, 1), EINVAL);
        FAILS(copy_file_range(open(".", O_RDONLY), NULL, to, NULL, 1, 0), EISDIR);
        FAILS(copy_file_range(from, NULL, open("to", O_WRONLY | O_APPEND), NULL, 1, 0), EBADF);
        FAILS(copy_file_range(from, NULL, open("/ro/text", O_RDONLY), NULL, 1, 0), EBADF);
    }
}

CASE(the_newer_calls_on_status_agree_with_the_older)
{
    struct statvfs space;
    IN_BOTH_PLACES {
        struct stat status;
        uint64_t extended[32];
        write_file("file", "text");
        CHECK(!symlink("nowhere", "link") && !stat("file", &status));
        int fd = open("file", O_RDWR);
        CHECK(!syscall(SYS_statx_, fd, "", AT_EMPTY_PATH, 0x7ff, extended) && (extended[0] & 0x7ff) == 0x7ff);
        CHECK(extended[4] == status.st_ino && extended[5] == 4 && (uint16_t)(extended[3] >> 32) == status.st_mode);
        FAILS(syscall(SYS_statx_, AT_FDCWD, "link", 0, 0x7ff, extended), ENOENT);
        CHECK(!syscall(SYS_faccessat2, AT_FDCWD, "link", F_OK, AT_SYMLINK_NOFOLLOW));
        FAILS(faccessat(AT_FDCWD, "file", X_OK, AT_EACCESS), EACCES);
        CHECK(!chown("file", status.st_uid, -1) && !lchown("link", -1, -1) && !fchownat(fd, "", -1, -1, AT_EMPTY_PATH));
        FAILS(chown("link", -1, -1), ENOENT);
        CHECK(!fchmodat(AT_FDCWD, "file", 0640, AT_SYMLINK_NOFOLLOW) && mode_at("file") == (S_IFREG | 0640));
        CHECK(!fstatvfs(fd, &space) && space.f_bavail && space.f_blocks >= space.f_bavail && !(space.f_flag & ST_RDONLY));
        CHECK(!sync_file_range(fd, 0, 0, SYNC_FILE_RANGE_WRITE));
        FAILS(sync_file_range(fd, -1, 0, 0), EINVAL);
    }
    CHECK(!statvfs("/ro", &space) && (space.f_flag & ST_RDONLY) && !statvfs("/", &space) && space.f_bsize);
    CHECK(!syncfs(open("/tmp", O_RDONLY)));
    FAILS(chown("/ro/text", -1, -1), EROFS);
}

ROLE(give_a_file_away)
{
    write_file("/work/file", "");
    FAILS(chown("/work/file", 12345, 12345), EPERM);
    FAILS(chown("/work/file", -1, 12345), EPERM);
    CHECK(chown("/work/file", 12345, -1) == (geteuid() ? -1 : 0));
    struct stat status;
    CHECK(geteuid() || (!setuid(12345) && !stat("/work/file", &status) && status.st_uid == 12345));
    sync();
}

CASE(a_terminal_is_writable_by_access)
{
    int master = posix_openpt(O_RDWR | O_NOCTTY);
    CHECK(!unlockpt(master) && !access(ptsname(master), R_OK | W_OK));
}

CASE(close_range_closes_or_marks)
{
    enum { ONLY_ON_EXEC = 4 };
    CHECK(dup2(0, 5) == 5 && dup2(0, 7) == 7 && dup2(0, 100) == 100);
    CHECK(!syscall(SYS_close_range, 6, ~0u, 0) && !fcntl(5, F_GETFD) && fcntl(7, F_GETFD) < 0 && fcntl(100, F_GETFD) < 0);
    CHECK(!syscall(SYS_close_range, 5, 5, ONLY_ON_EXEC) && fcntl(5, F_GETFD) == FD_CLOEXEC && !fcntl(2, F_GETFD));
    FAILS(syscall(SYS_close_range, 5, 4, 0), EINVAL);
}

CASE(select_writes_back_the_time_that_is_left)
{
    struct timeval short_time = {0, 2000}, long_time = {1000};
    fd_set set = {{1 << 1}};
    CHECK(!syscall(SYS_select, 0, NULL, NULL, NULL, &short_time) && !short_time.tv_sec && !short_time.tv_usec);
    CHECK(syscall(SYS_select, 2, NULL, &set, NULL, &long_time) == 1 && long_time.tv_sec > 100);
    handle(SIGALRM, ignore, 0);
    tick_every(20000);
    FAILS(syscall(SYS_select, 0, NULL, NULL, NULL, &long_time), EINTR);
    CHECK(long_time.tv_sec < 1000 && long_time.tv_sec > 100);
}

CASE(an_asynchronous_socket_signals_its_owner)
{
    int ends[2];
    sigset_t set;
    CHECK(!sigemptyset(&set) && !sigaddset(&set, SIGIO) && !sigprocmask(SIG_BLOCK, &set, NULL));
    CHECK(!socketpair(AF_UNIX, SOCK_STREAM, 0, ends) && !ioctl(ends[0], FIOASYNC, &(int){1}));
    CHECK(!fcntl(ends[0], F_SETOWN, getpid()) && fcntl(ends[0], F_GETOWN) == getpid());
    CHECK((fcntl(ends[0], F_GETFL) & O_ASYNC) && !fcntl(ends[1], F_GETOWN));
    CHECK(write(ends[1], "x", 1) == 1 && sigwaitinfo(&set, NULL) == SIGIO && holds(ends[0], "x"));
    CHECK(!close(ends[1]) && sigwaitinfo(&set, NULL) == SIGIO);
    CHECK(!fcntl(ends[0], F_SETFL, 0) && !(fcntl(ends[0], F_GETFL) & O_ASYNC));
    FAILS(fcntl(ends[0], F_SETOWN, 1 << 21), ESRCH);
    FAILS(ioctl(open("/ro/text", O_RDONLY), FIOASYNC, &(int){1}), ENOTTY);
}

CASE(only_input_that_comes_after_o_async_signals)
{
    int ends[2];
    sigset_t set, pending;
    CHECK(!sigemptyset(&set) && !sigaddset(&set, SIGIO) && !sigprocmask(SIG_BLOCK, &set, NULL));
    CHECK(!socketpair(AF_UNIX, SOCK_STREAM, 0, ends) && !fcntl(ends[0], F_SETOWN, getpid()));
    for (int i = 0; i < 200; i++) {
        CHECK(write(ends[1], "x", 1) == 1 && !fcntl(ends[0], F_SETFL, O_ASYNC));
        CHECK(!sigpending(&pending) && !sigismember(&pending, SIGIO));
        CHECK(holds(ends[0], "x") && write(ends[1], "y", 1) == 1);
        CHECK(sigwaitinfo(&set, NULL) == SIGIO && holds(ends[0], "y") && !fcntl(ends[0], F_SETFL, 0));
    }
}

ROLE(aim_sigio_at_the_parent)
{
    int ends[2];
    sigset_t set;
    CHECK(!sigemptyset(&set) && !sigaddset(&set, SIGIO) && !sigprocmask(SIG_BLOCK, &set, NULL));
    for (int i = 0; i < 2; i++) { /* the second, to itself, comes after the first */
        CHECK(!pipe(ends) && !fcntl(ends[0], F_SETOWN, i ? getpid() : getppid()));
        CHECK(!fcntl(ends[0], F_SETFL, O_ASYNC) && write(ends[1], "x", 1) == 1);
    }
    CHECK(sigwaitinfo(&set, NULL) == SIGIO && !fcntl(ends[0], F_SETFL, 0));
}

SANDBOX_CASE(sigio_goes_only_where_kill_could, "confinement")
{
    CHECK(!finish(start_as("/bin/stranger", "aim_sigio_at_the_parent", NULL, 0, 1)));
}

/* For a grant of one file at /etc/one, and a read-only one at /work/other. */
ROLE(use_granted_files)
{
    int watcher = inotify_init(), id = inotify_add_watch(watcher, "/etc/one", IN_CLOSE_WRITE);
    CHECK(holds(open("/etc/one", O_RDONLY), "one") && holds(open("/work/other", O_RDONLY), "other"));
    write_file("/etc/one", "changed");
    CHECK(next_is(watcher, id, IN_CLOSE_WRITE, "") && !chmod("/etc/one", 0640) && !access("/etc/one", W_OK));
    CHECK(!utimensat(AT_FDCWD, "/etc/one", (struct timespec[]){{5}, {5}}, 0) && !access("/etc/passwd", R_OK));
    FAILS(unlink("/etc/one"), EBUSY);
    FAILS(open("/etc/one/../other", O_RDONLY), ENOTDIR);
    FAILS(open("/etc/other", O_RDONLY), ENOENT);
    FAILS(open("/work/other", O_WRONLY), EROFS);
    FAILS(chmod("/work/other", 0), EROFS);
    CHECK(rename("/etc/one", "/work/new") && link("/etc/one", "/work/new") && rename("/work/fifo", "/work/other"));
}
