/*
 * For test_files.py: `random_calls FIRST,COUNT` makes one sequence of calls for each seed,
 * and prints every call with its result. It runs in a root of its own, and empties it after each.
 * It steers clear of what docs/files.md lists as unlike Linux, and of anything that sleeps.
 * sendfile writes only to files: in a pipe or a socket, Linux shows later changes of the source.
 */
#include "cases.h"

#include <dirent.h>
#include <limits.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/file.h>
#include <sys/ioctl.h>
#include <sys/select.h>

enum { CALLS = 250, FIRST_FD = 3, FDS = 10, EARLY = 1000 };

static uint64_t state;

static unsigned below(unsigned limit)
{
    state = state * 6364136223846793005 + 1442695040888963407;
    return (state >> 33) % limit;
}

#define ONE_OF(type, ...)                                                                          \
    ((type[]){__VA_ARGS__}[below(sizeof(type[]){__VA_ARGS__} / sizeof(type))])
#define NUMBER(...) ONE_OF(long, __VA_ARGS__)

static long sometimes(unsigned odds, long flag) { return below(odds) ? 0 : flag; }
static int any_fd(void) { return FIRST_FD + below(FDS); }

static unsigned kind_of(int fd)
{
    struct stat status;
    return fstat(fd, &status) ? 0 : status.st_mode & S_IFMT;
}

static int is_stored(int fd) { return S_ISREG(kind_of(fd)) || S_ISDIR(kind_of(fd)); }

/* ---- Arguments: each letter of a call's form draws one and prints it. -------------------------- */

static char texts[2][2 * PATH_MAX];

static char *any_path(char *text)
{
    strcpy(text, below(5) ? "" : "/");
    for (int names = NUMBER(1, 1, 1, 2, 2, 3, 4); names--;) {
        strcat(text, ONE_OF(char *, "a", "a", "a", "b", "b", "c", "c", "d", "e", ".", "..", ".."));
        if (!below(150))
            sprintf(text + strlen(text), "%0*d", (int)NUMBER(NAME_MAX - 2, NAME_MAX), 0);
        if (names || !below(5))
            strcat(text, below(10) ? "/" : "//");
    }
    if (!below(60))
        strcpy(text, below(2) ? "" : "/");
    return text;
}

static long open_flags(void)
{
    static const int rare[] = {O_EXCL, O_TRUNC, O_APPEND, O_NONBLOCK, O_CLOEXEC, O_DIRECTORY, O_NOFOLLOW};
    long flags = NUMBER(O_RDONLY, O_RDONLY, O_RDONLY, O_WRONLY, O_RDWR, O_RDWR);
    for (size_t i = 0; i < sizeof rare / sizeof *rare; i++)
        flags |= sometimes(7, rare[i]);
    if (!(flags & O_DIRECTORY)) /* with both, Linux's answer depends on its version */
        flags |= sometimes(3, O_CREAT);
    return flags & O_NOFOLLOW ? flags : flags | sometimes(10, O_PATH);
}

static int some_fd(int (*wanted)(int))
{
    int fd = any_fd();
    for (int tries = 0; tries < 6 && !wanted(fd); tries++)
        fd = any_fd();
    return fd;
}

static int is_directory(int fd) { return S_ISDIR(kind_of(fd)); }
static int is_open(int fd) { return fcntl(fd, F_GETFD) >= 0; }
static int is_socket(int fd) { return S_ISSOCK(kind_of(fd)); }
static int is_nameless(int fd) { return is_open(fd) && !kind_of(fd); }

static long draw(char letter)
{
    int fd;
    switch (letter) {
    case 'f': return below(8) ? some_fd(is_open) : any_fd();
    case 'r': return fd = some_fd(is_stored), is_stored(fd) ? fd : -1;
    case 'g': return fd = some_fd(is_stored), S_ISREG(kind_of(fd)) ? fd : -1;
    case 'k': return some_fd(is_socket);
    case 'e': return some_fd(is_nameless);
    case 'n': return any_fd();
    case 'd': return below(3) ? some_fd(is_directory) : AT_FDCWD;
    case 'o': return open_flags();
    case 'm': return 0700 | below(0100) | sometimes(8, S_ISVTX); /* so that root is like any user */
    case 'u': return below(0100);
    case 'z': return NUMBER(0, 1, 3, 8, 8, 20, 64);
    case 'x': return NUMBER(-1, 0, 0, 1, 5, 30, 100);
    case 'w': return NUMBER(SEEK_SET, SEEK_CUR, SEEK_END, 9);
    case 'a': return NUMBER(F_OK, R_OK, W_OK, X_OK, R_OK | W_OK, 8);
    case 'N': return sometimes(2, AT_SYMLINK_NOFOLLOW) | sometimes(30, 1);
    case 'E': return sometimes(2, AT_SYMLINK_NOFOLLOW) | sometimes(4, AT_EMPTY_PATH);
    case 'F': return sometimes(2, AT_SYMLINK_FOLLOW) | sometimes(30, 1);
    case 'R': return sometimes(2, AT_REMOVEDIR) | sometimes(30, 1);
    case 'C': return sometimes(2, O_CLOEXEC);
    case 'D': return NUMBER(F_DUPFD, F_DUPFD_CLOEXEC, F_GETFD, F_SETFD, F_GETFL, F_GETFL);
    case 'S': return F_SETFL;
    case 'A': return O_NONBLOCK | sometimes(2, O_APPEND);
    case 'L': return NUMBER(LOCK_SH, LOCK_EX, LOCK_UN, 0) | LOCK_NB;
    case 'K': return NUMBER(F_SETLK, F_SETLK, F_OFD_SETLK, F_OFD_SETLK);
    case 'O': return NUMBER(EPOLL_CTL_ADD, EPOLL_CTL_ADD, EPOLL_CTL_MOD, EPOLL_CTL_DEL);
    case 'M': return sometimes(3, MSG_PEEK) | sometimes(3, MSG_DONTWAIT);
    case 'h': return NUMBER(SHUT_RD, SHUT_WR, SHUT_RDWR);
    case 'Q': return FIONREAD;
    default: return CHECK(letter == '0'), 0;
    }
}

/* ---- What a call reads from memory, and leaves there ------------------------------------------- */

static char bytes[PATH_MAX];
static struct stat status;
static struct flock range;
static struct timespec times[2];
static struct epoll_event event;
static struct iovec vectors[2];
static int64_t offset;
static int number;

static void show_status(const struct stat *file)
{
    if (!(file->st_mode & S_IFMT) || S_ISFIFO(file->st_mode) || S_ISSOCK(file->st_mode))
        return (void)printf(" kind %o", file->st_mode & S_IFMT);
    printf(" mode %o links %ld size %ld time %ld", file->st_mode, (long)file->st_nlink,
           S_ISDIR(file->st_mode) ? 0 : file->st_size, file->st_mtime < EARLY ? file->st_mtime : -1);
}

static void draw_range(void)
{
    range = (struct flock){0};
    range.l_type = NUMBER(F_RDLCK, F_WRLCK, F_UNLCK);
    range.l_whence = NUMBER(SEEK_SET, SEEK_SET, SEEK_CUR, SEEK_END);
    range.l_start = draw('x');
    range.l_len = NUMBER(0, 1, 10, -3);
    printf("{%d %d %ld %ld}", range.l_type, range.l_whence, range.l_start, range.l_len);
}

static long argument(char letter, int *paths)
{
    long value;
    switch (letter) {
    case 'p': return printf("\"%s\"", any_path(texts[*paths])), (long)texts[(*paths)++];
    case '<': /* bytes to write */
    case '>': /* room to read */
        for (int i = 0; i < 128; i++)
            bytes[i] = letter == '<' ? 'a' + below(26) : 0;
        return (long)bytes;
    case '[':
    case ']':
        argument(letter == '[' ? '<' : '>', paths);
        vectors[0] = (struct iovec){bytes, draw('z')};
        vectors[1] = (struct iovec){bytes + vectors[0].iov_len, draw('z') ?: 2};
        return printf("{%zu %zu}", vectors[0].iov_len, vectors[1].iov_len), (long)vectors;
    case '2': return 2;
    case 's': return (long)&status;
    case 'i': return (long)&number;
    case 'l': return draw_range(), (long)&range;
    case '@': return below(2) ? (offset = 0) : (printf("&%ld", offset = draw('x')), (long)&offset);
    case 't':
        times[1] = (struct timespec){below(EARLY), 0};
        times[1].tv_nsec = NUMBER(0, 0, 0, UTIME_NOW, UTIME_OMIT);
        times[0].tv_nsec = sometimes(4, UTIME_OMIT);
        return printf("{%ld %ld %ld}", times[0].tv_nsec, times[1].tv_sec, times[1].tv_nsec), (long)times;
    case 'v':
        event.events = NUMBER(EPOLLIN, EPOLLOUT, EPOLLIN | EPOLLOUT | EPOLLRDHUP);
        event.events |= sometimes(4, EPOLLONESHOT);
        event.data.u64 = below(1000);
        return printf("{%x}", event.events), (long)&event;
    default:
        value = draw(letter);
        return printf(strchr("omu", letter) ? "%#lo" : "%ld", value), value;
    }
}

static long report(long result)
{
    printf(result < 0 ? " = %m" : " = %ld", result);
    return result;
}

#define CALL(name, form) {#name, SYS_##name, form}
static const struct call {
    const char *name;
    long number;
    const char *form;
} calls[] = {
    CALL(open, "pom"), CALL(open, "pom"), CALL(openat, "dpom"), CALL(openat, "dpom"),
    CALL(openat, "dpom"), CALL(openat, "dp0"), CALL(open, "p0"), CALL(close, "n"), CALL(close, "n"),
    CALL(mkdir, "pm"), CALL(mkdirat, "dpm"), CALL(mkdirat, "dpm"), CALL(rmdir, "p"),
    CALL(unlink, "p"), CALL(unlinkat, "dpR"), CALL(unlinkat, "dpR"), CALL(rename, "pp"),
    CALL(rename, "pp"), CALL(renameat, "dpdp"), CALL(renameat, "dpdp"), CALL(renameat, "dpdp"),
    CALL(link, "pp"), CALL(linkat, "dpdpF"), CALL(symlink, "pp"), CALL(symlinkat, "pdp"),
    CALL(readlink, "p>z"), CALL(readlinkat, "dp>z"), CALL(stat, "ps"), CALL(lstat, "ps"),
    CALL(newfstatat, "dpsE"), CALL(fstat, "fs"), CALL(access, "pa"), CALL(faccessat, "dpa"),
    CALL(chmod, "pm"), CALL(fchmodat, "dpm"), CALL(fchmod, "rm"), CALL(utimensat, "dptN"),
    CALL(utimensat, "r0t0"), CALL(truncate, "px"), CALL(ftruncate, "fx"), CALL(chdir, "p"),
    CALL(fchdir, "f"), CALL(getcwd, ">z"), CALL(umask, "u"), CALL(read, "f>z"), CALL(write, "f<z"),
    CALL(write, "f<z"), CALL(readv, "f]2"), CALL(writev, "f[2"), CALL(pread64, "f>zx"),
    CALL(pwrite64, "f<zx"), CALL(preadv, "f]2x0"), CALL(pwritev, "f[2x0"), CALL(lseek, "rxw"),
    CALL(sendfile, "rg@z"), CALL(fallocate, "r0xx"), CALL(fadvise64, "rzx0"), CALL(dup, "f"),
    CALL(dup2, "fn"), CALL(dup3, "fnC"), CALL(fcntl, "fDn"), CALL(fcntl, "fSA"), CALL(flock, "rL"),
    CALL(fcntl, "rKl"), CALL(fcntl, "rKl"), CALL(ioctl, "fQi"), CALL(epoll_ctl, "eOfv"),
    CALL(epoll_ctl, "eOfv"), CALL(sendto, "k<z0"), CALL(recvfrom, "k>zM"), CALL(shutdown, "kh"),
};

/* Where a directory ends depends on the file system. */
static int portable_whence(int fd, int whence) { return whence == SEEK_END && is_directory(fd) ? SEEK_SET : whence; }

static void plain_call(const struct call *call)
{
    long a[6] = {0};
    int paths = 0;
    printf("%s(", call->name);
    for (int i = 0; call->form[i]; i++) {
        printf(i ? ", " : "");
        a[i] = argument(call->form[i], &paths);
    }
    struct stat to, from; /* where a copy overlaps its source, the bytes are not promised */
    if (call->number == SYS_sendfile && !fstat(a[0], &to) && !fstat(a[1], &from) && to.st_ino == from.st_ino)
        a[3] = a[3] > 0;
    printf(")");
    if (call->number == SYS_lseek)
        a[2] = portable_whence(a[0], a[2]);
    if (strchr(call->form, 'l'))
        range.l_whence = portable_whence(a[0], range.l_whence);
    if (report(syscall(call->number, a[0], a[1], a[2], a[3], a[4], a[5])) < 0)
        return;
    if (call->number == SYS_truncate) /* whether the same size moves the time depends on the file system */
        CHECK(!utimensat(AT_FDCWD, (char *)a[0], NULL, 0));
    for (int i = 0; i < 128 && strpbrk(call->form, ">]"); i++)
        printf(bytes[i] ? " %d:%x" : "", i, bytes[i] & 255);
    if (strchr(call->form, 's'))
        show_status(&status);
    if (strchr(call->form, 'i'))
        printf(" %d", number);
    if (strchr(call->form, '@'))
        printf(" offset %ld", offset);
}

/* ---- Calls whose results need more than that --------------------------------------------------- */

static void make_descriptors(void)
{
    int ends[2], kind = below(5);
    printf("make(%d)", kind);
    report(kind == 0   ? pipe2(ends, O_NONBLOCK)
           : kind == 1 ? socketpair(AF_UNIX, NUMBER(SOCK_STREAM, SOCK_SEQPACKET) | SOCK_NONBLOCK, 0, ends)
           : kind == 2 ? eventfd(below(2), EFD_NONBLOCK)
                       : epoll_create1(0));
}

/* The order of names and of events is not promised, so these print sums. */
static void list_directory(void)
{
    int fd = some_fd(is_directory);
    unsigned long sum = 0;
    printf("getdents64(%d)", fd);
    if (is_directory(fd))
        lseek(fd, 0, SEEK_SET);
    long size = report(syscall(SYS_getdents64, fd, bytes, sizeof bytes));
    for (struct dirent *entry = (void *)bytes; (char *)entry < bytes + size; entry = (void *)entry + entry->d_reclen)
        sum += (entry->d_name[0] + 256 * strlen(entry->d_name)) * (entry->d_type + 1);
    printf(" %lu", sum);
    if (is_directory(fd))
        lseek(fd, 0, SEEK_SET);
}

static void collect_events(void)
{
    struct epoll_event events[64];
    unsigned long sum = 0;
    int fd = draw('e');
    printf("epoll_wait(%d)", fd);
    for (long count = report(epoll_wait(fd, events, 64, 0)); count-- > 0;)
        sum += events[count].events * (events[count].data.u64 + 1);
    printf(" %lu", sum);
}

static void poll_one(void)
{
    struct pollfd entry = {draw('f')};
    entry.events = NUMBER(POLLIN, POLLOUT, POLLIN | POLLOUT | POLLPRI, 0);
    printf("poll(%d, %x)", entry.fd, entry.events);
    report(poll(&entry, 1, 0));
    printf(" %x", entry.revents);
}

static void select_some(void)
{
    fd_set sets[3] = {0};
    printf("select(");
    for (int i = 0; i < 3; i++) {
        int fd = draw('f');
        if (!(fcntl(fd, F_GETFL) & O_PATH) || !is_open(fd)) /* the answer depends on the version */
            FD_SET(fd, &sets[i]), printf("%d:%d ", i, fd);
    }
    printf(")");
    if (report(select(FIRST_FD + FDS, &sets[0], &sets[1], &sets[2], &(struct timeval){0})) >= 0)
        printf(" %lx %lx %lx", sets[0].fds_bits[0], sets[1].fds_bits[0], sets[2].fds_bits[0]);
}

/* Which lock is reported, of several in the way, is not promised either. */
static void test_range(void)
{
    int fd = draw('r'), command = NUMBER(F_GETLK, F_OFD_GETLK);
    printf("fcntl(%d, %d, ", fd, command);
    draw_range();
    range.l_whence = portable_whence(fd, range.l_whence);
    range.l_type = range.l_type == F_UNLCK ? F_WRLCK : range.l_type;
    printf(")");
    if (!report(fcntl(fd, command, &range)))
        printf(range.l_type == F_UNLCK ? " free" : " held");
}

static void (*const other_calls[])(void) = {
    make_descriptors, make_descriptors, list_directory, collect_events, poll_one, select_some, test_range,
};

/* Prints and removes all that the sequence left in the current directory. */
static void show_and_empty(void)
{
    struct dirent **entries;
    for (int count = scandir(".", &entries, NULL, alphasort); count-- > 0; free(entries[count])) {
        const char *name = entries[count]->d_name;
        if (!strcmp(name, ".") || !strcmp(name, ".."))
            continue;
        CHECK(!lstat(name, &status));
        int kind = status.st_mode & S_IFMT, fd = open(name, O_RDONLY | O_NOFOLLOW);
        long size = S_ISLNK(kind) ? readlink(name, bytes, 200) : read(fd, bytes, 200);
        printf("left %s", name);
        show_status(&status);
        for (int i = 0; i < size; i++)
            printf(" %x", bytes[i] & 255);
        printf("\n");
        close(fd);
        if (S_ISDIR(kind))
            CHECK(!chdir(name)), show_and_empty(), CHECK(!chdir("..")), printf("left ..\n");
        CHECK(!unlinkat(AT_FDCWD, name, S_ISDIR(kind) ? AT_REMOVEDIR : 0));
    }
    free(entries);
}

static void sequence(unsigned seed)
{
    enum { PLAIN = sizeof calls / sizeof *calls, OTHER = sizeof other_calls / sizeof *other_calls };
    printf("seed %u\n", seed);
    state = seed * 0x9e3779b97f4a7c15;
    umask(022);
    CHECK(!chdir("/") && !chmod("/", 0755) && !mkdir("a", 0777) && !mkdir("a/a", 0777) && !mkdir("a/a/b", 0777));
    CHECK(!symlink("a/a", "c") && !symlink("../b", "a/c") && !symlink("/a/e", "a/a/c"));
    write_file("b", "0123456789"), write_file("a/b", "abcdef"), write_file("a/a/a", "");
    CHECK(open("b", O_RDWR) == FIRST_FD && open("a/a/b", O_RDONLY) > 0 && open("b", O_RDWR) > 0);
    for (int i = 0; i < CALLS; i++) {
        unsigned which = below(PLAIN + OTHER);
        which < PLAIN ? plain_call(&calls[which]) : other_calls[which - PLAIN]();
        printf("\n");
    }
    for (int fd = FIRST_FD; fd < FIRST_FD + FDS; fd++)
        close(fd);
    CHECK(!chdir("/"));
    show_and_empty();
}

ROLE(random_calls)
{
    unsigned first, count;
    CHECK(sscanf(argument, "%u,%u", &first, &count) == 2 && signal(SIGPIPE, SIG_IGN) != SIG_ERR);
    CHECK(!setrlimit(RLIMIT_NOFILE, &(struct rlimit){FIRST_FD + FDS, FIRST_FD + FDS}));
    unlink("/program");
    for (unsigned seed = first; seed < first + count; seed++)
        sequence(seed);
}
