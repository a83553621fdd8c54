/*
 * Copies what a system call reads or writes in a store to ordinary memory, and back.
 *
 * A pointer that is missed here has its upper half set, so the gate fails the call with EFAULT.
 */
#include "store.h"

#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/shm.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/uio.h>

#include "kstat.h"

enum { CHUNK = 4 << 20, MOST_RULES = 5, MOST_PARTS = 1024, MOST_MESSAGES = 64 };

/* COUNTED ones have `size` bytes for each of the argument `by`, and SIZED as many as it points to.
 */
enum { NONE, STRING, STRINGS, FIXED, COUNTED, SIZED, BITS, RESULT };

struct rule {
    unsigned char kind, at, by, writes;
    unsigned short size;
};

#define S(at) {STRING, at, 0, false, 0}
#define V(at) {STRINGS, at, 0, false, 0}
#define IN(at, size) {FIXED, at, 0, false, size}
#define IO(at, size) {FIXED, at, 0, true, size}
#define IN_N(at, by, size) {COUNTED, at, by, false, size}
#define IO_N(at, by, size) {COUNTED, at, by, true, size}
#define OUT(at, by, size) {RESULT, at, by, true, size}
#define ADDRESS(at) {SIZED, at, at + 1, true, 0}, IO(at + 1, 4)
#define SETS {BITS, 1, 0, true, 0}, {BITS, 2, 0, true, 0}, {BITS, 3, 0, true, 0}

enum { TIME = 16, TIMER = 32, MASK = 8, STAT = 144, INFO = 128, USAGE = 144, EVENT = 12 };

/* The runtime's own calls follow those of Linux. */
#define OWN(number) ((number)-SYS_spawn + 448)

static const struct rule rules[][MOST_RULES] = {
    [SYS_open] = {S(0)},
    [SYS_openat] = {S(1)},
    [SYS_access] = {S(0)},
    [SYS_faccessat] = {S(1)},
    [SYS_faccessat2] = {S(1)},
    [SYS_chdir] = {S(0)},
    [SYS_chmod] = {S(0)},
    [SYS_fchmodat] = {S(1)},
    [SYS_chown] = {S(0)},
    [SYS_lchown] = {S(0)},
    [SYS_fchownat] = {S(1)},
    [SYS_link] = {S(0), S(1)},
    [SYS_linkat] = {S(1), S(3)},
    [SYS_symlink] = {S(0), S(1)},
    [SYS_symlinkat] = {S(0), S(2)},
    [SYS_rename] = {S(0), S(1)},
    [SYS_renameat] = {S(1), S(3)},
    [SYS_renameat2] = {S(1), S(3)},
    [SYS_mkdir] = {S(0)},
    [SYS_mkdirat] = {S(1)},
    [SYS_mknod] = {S(0)},
    [SYS_mknodat] = {S(1)},
    [SYS_rmdir] = {S(0)},
    [SYS_unlink] = {S(0)},
    [SYS_unlinkat] = {S(1)},
    [SYS_truncate] = {S(0)},
    [SYS_memfd_create] = {S(0)},
    [SYS_inotify_add_watch] = {S(1)},
    [SYS_readlink] = {S(0), OUT(1, 2, 1)},
    [SYS_readlinkat] = {S(1), OUT(2, 3, 1)},
    [SYS_getcwd] = {OUT(0, 1, 1)},
    [SYS_getdents64] = {OUT(1, 2, 1)},
    [SYS_stat] = {S(0), IO(1, STAT)},
    [SYS_lstat] = {S(0), IO(1, STAT)},
    [SYS_fstat] = {IO(1, STAT)},
    [SYS_newfstatat] = {S(1), IO(2, STAT)},
    [SYS_statx] = {S(1), IO(4, 256)},
    [SYS_statfs] = {S(0), IO(1, 120)},
    [SYS_fstatfs] = {IO(1, 120)},
    [SYS_utimensat] = {S(1), IN(2, 2 * TIME)},
    [SYS_pipe] = {IO(0, 8)},
    [SYS_pipe2] = {IO(0, 8)},
    [SYS_sendfile] = {IO(2, 8)},
    [SYS_copy_file_range] = {IO(1, 8), IO(3, 8)},
    [SYS_poll] = {IO_N(0, 1, 8)},
    [SYS_ppoll] = {IO_N(0, 1, 8), IN(2, TIME), IN(3, MASK)},
    [SYS_select] = {SETS, IO(4, TIME)},
    [SYS_pselect6] = {SETS, IN(4, TIME)},
    [SYS_epoll_ctl] = {IN(3, EVENT)},
    [SYS_epoll_wait] = {OUT(1, 2, EVENT)},
    [SYS_epoll_pwait] = {OUT(1, 2, EVENT), IN(4, MASK)},
    [SYS_timerfd_gettime] = {IO(1, TIMER)},
    [SYS_timerfd_settime] = {IN(2, TIMER), IO(3, TIMER)},

    [SYS_accept] = {ADDRESS(1)},
    [SYS_accept4] = {ADDRESS(1)},
    [SYS_getsockname] = {ADDRESS(1)},
    [SYS_getpeername] = {ADDRESS(1)},
    [SYS_getsockopt] = {ADDRESS(3)},
    [SYS_setsockopt] = {IN_N(3, 4, 1)},
    [SYS_bind] = {IN_N(1, 2, 1)},
    [SYS_connect] = {IN_N(1, 2, 1)},
    [SYS_sendto] = {IN_N(1, 2, 1), IN_N(4, 5, 1)},
    [SYS_recvfrom] = {OUT(1, 2, 1), ADDRESS(4)},
    [SYS_socketpair] = {IO(3, 8)},

    [SYS_execve] = {S(0), V(1), V(2)},
    [SYS_execveat] = {S(1), V(2), V(3)},
    [SYS_wait4] = {IO(1, 4), IO(3, USAGE)},
    [SYS_waitid] = {IO(2, INFO), IO(4, USAGE)},
    [SYS_getrusage] = {IO(1, USAGE)},
    [SYS_times] = {IO(0, 32)},
    [SYS_sysinfo] = {IO(0, 112)},
    [SYS_uname] = {IO(0, 390)},
    [SYS_prlimit64] = {IN(2, 16), IO(3, 16)},
    [SYS_getrandom] = {OUT(0, 1, 1)},
    [SYS_getcpu] = {IO(0, 4), IO(1, 4)},
    [SYS_getgroups] = {OUT(1, 0, 4)},
    [SYS_setgroups] = {IN_N(1, 0, 4)},
    [SYS_getresuid] = {IO(0, 4), IO(1, 4), IO(2, 4)},
    [SYS_getresgid] = {IO(0, 4), IO(1, 4), IO(2, 4)},
    [SYS_get_robust_list] = {IO(1, 8), IO(2, 8)},
    [SYS_sched_getaffinity] = {OUT(2, 1, 1)},
    [SYS_sched_setaffinity] = {IN_N(2, 1, 1)},
    [SYS_sched_getparam] = {IO(1, 4)},
    [SYS_sched_setparam] = {IN(1, 4)},
    [SYS_sched_setscheduler] = {IN(2, 4)},
    [SYS_sched_rr_get_interval] = {IO(1, TIME)},

    [SYS_time] = {IO(0, 8)},
    [SYS_gettimeofday] = {IO(0, TIME), IO(1, 8)},
    [SYS_clock_gettime] = {IO(1, TIME)},
    [SYS_clock_getres] = {IO(1, TIME)},
    [SYS_clock_settime] = {IN(1, TIME)},
    [SYS_nanosleep] = {IN(0, TIME), IO(1, TIME)},
    [SYS_clock_nanosleep] = {IN(2, TIME), IO(3, TIME)},
    [SYS_getitimer] = {IO(1, TIMER)},
    [SYS_setitimer] = {IN(1, TIMER), IO(2, TIMER)},
    [SYS_timer_create] = {IN(1, 64), IO(2, 4)},
    [SYS_timer_gettime] = {IO(1, TIMER)},
    [SYS_timer_settime] = {IN(2, TIMER), IO(3, TIMER)},

    [SYS_rt_sigaction] = {IO(2, 32)},
    [SYS_rt_sigprocmask] = {IN(1, MASK), IO(2, MASK)},
    [SYS_rt_sigpending] = {IO(0, MASK)},
    [SYS_rt_sigsuspend] = {IN(0, MASK)},
    [SYS_rt_sigtimedwait] = {IN(0, MASK), IO(1, INFO), IN(2, TIME)},
    [SYS_rt_sigqueueinfo] = {IN(2, INFO)},
    [SYS_rt_tgsigqueueinfo] = {IN(3, INFO)},
    [SYS_signalfd] = {IN(1, MASK)},
    [SYS_signalfd4] = {IN(1, MASK)},

    [OWN(SYS_spawn)] = {S(0), V(1), V(2), IN(5, 24)},
    [OWN(SYS_sem_open)] = {S(0)},
    [OWN(SYS_sem_unlink)] = {S(0)},
    [OWN(SYS_sem_wait)] = {IN(1, TIME)},
    [OWN(SYS_sem_allow)] = {IN(1, 32)},
    [OWN(SYS_look_up)] = {S(0), OUT(1, 2, 16)},
};

/* Each of these returns an ordinary pointer, or leaves the store's if memory runs out. */

static void *copied(const void *given, size_t size)
{
    void *copy = is_tagged((uintptr_t)given) ? store_scratch(size) : NULL;
    if (copy)
        store_copy(copy, given, size);
    return copy ? copy : (void *)given;
}

static char *string(const char *given)
{
    return is_tagged((uintptr_t)given) ? copied(given, strlen(given) + 1) : (char *)given;
}

/* Unlike `copied`, it gives one that may be changed, or NULL. */
static void *own_copy(const void *given, size_t size)
{
    void *copy = store_scratch(size);
    if (copy)
        store_copy(copy, given, size);
    return copy;
}

static char **strings(char **given)
{
    size_t count = 0;
    for (char *each = (char *)given; each; count++)
        memcpy(&each, given + count, sizeof each);
    char **copy = given ? own_copy(given, count * sizeof *given) : NULL;
    for (size_t i = 0; copy && i < count; i++)
        copy[i] = string(copy[i]);
    return copy ? copy : given;
}

/* The rule for a call whose request says what its pointer is to. */
static struct rule by_request(long number, const long *a)
{
    unsigned request = (unsigned)a[number == SYS_prctl ? 0 : 1];
    if (number == SYS_prctl)
        return request == PR_SET_NAME   ? (struct rule)S(1)
               : request == PR_GET_NAME ? (struct rule)IO(1, 16)
               : request == PR_GET_PDEATHSIG || request == PR_GET_CHILD_SUBREAPER
                   ? (struct rule)IO(1, 4)
                   : (struct rule){0};
    if (number == SYS_shmctl)
        return request == IPC_STAT || request == IPC_SET
                   ? (struct rule)IO(2, sizeof(struct shmid_ds))
                   : (struct rule)IN(2, 32);
    if (number == SYS_fcntl)
        switch (request) {
        case F_GETLK: case F_OFD_GETLK:
            return (struct rule)IO(2, sizeof(struct flock));
        case F_SETLK: case F_SETLKW: case F_OFD_SETLK: case F_OFD_SETLKW:
            return (struct rule)IN(2, sizeof(struct flock));
        case F_GETOWN_EX: case F_SETOWN_EX:
            return (struct rule)IO(2, sizeof(struct f_owner_ex));
        default:
            return (struct rule){0};
        }
    switch (request) {
    case TCGETS: case TCSETS: case TCSETSW: case TCSETSF:
        return (struct rule){FIXED, 2, 0, request == TCGETS, 36};
    case TIOCGWINSZ: case TIOCSWINSZ:
        return (struct rule){FIXED, 2, 0, request == TIOCGWINSZ, 8};
    case FIONREAD: case TIOCOUTQ: case TIOCGPGRP: case TIOCGSID: case SIOCATMARK:
        return (struct rule)IO(2, 4);
    case FIONBIO: case FIOASYNC: case TIOCSPGRP:
        return (struct rule)IN(2, 4);
    default: /* the request's own bits give a size and a direction */
        return (struct rule){request >> 30 ? FIXED : NONE, 2, 0, request >> 31,
                             request >> 16 & 0x3fff};
    }
}

static size_t size_of(const struct rule *rule, long *a)
{
    unsigned length = 0;
    switch (rule->kind) {
    case FIXED:
        return rule->size;
    case BITS:
        return (int)a[0] < 0 ? 0 : ((size_t)(int)a[0] + 63) / 64 * 8;
    case SIZED:
        if (a[rule->by])
            memcpy(&length, (void *)a[rule->by], sizeof length);
        return least(length, CHUNK);
    default: /* a call that is asked for less does less */
        if (a[rule->by] > CHUNK)
            a[rule->by] = CHUNK;
        return a[rule->by] < 0 ? 0 : (size_t)a[rule->by] * rule->size;
    }
}

static long by_rules(struct call *call, const struct rule *list, size_t count)
{
    long *a = call->a, given[MOST_RULES];
    size_t sizes[MOST_RULES] = {0};
    for (size_t i = 0; i < count && list[i].kind; i++) {
        const struct rule *rule = &list[i];
        void *pointer = (void *)(given[i] = a[rule->at]);
        if (rule->kind == STRINGS)
            pointer = strings(pointer);
        else if (!is_tagged((uintptr_t)pointer))
            continue;
        else if (rule->kind == STRING)
            pointer = string(pointer);
        else if (rule->kind == RESULT)
            pointer = store_scratch(sizes[i] = size_of(rule, a));
        else
            pointer = own_copy(pointer, sizes[i] = size_of(rule, a));
        if (given[i] && (!pointer || is_tagged((uintptr_t)pointer)))
            return -ENOMEM;
        a[rule->at] = (long)pointer;
    }
    long result = __store_issue(call);
    for (size_t i = 0; i < count && list[i].kind; i++) {
        if (list[i].kind == RESULT)
            sizes[i] = result < 0 ? 0 : least(sizes[i], (size_t)result * list[i].size);
        if (list[i].writes && sizes[i])
            store_copy((void *)given[i], (void *)a[list[i].at], sizes[i]);
    }
    return result;
}

struct parts {
    struct iovec *list;
    size_t count, total;
    bool has_stored;
};

static struct parts parts_of(const struct iovec *given, size_t count)
{
    struct parts parts = {0};
    if (!given || count > MOST_PARTS)
        return parts;
    parts =
        (struct parts){copied(given, count * sizeof *given), count, 0, is_tagged((uintptr_t)given)};
    for (size_t i = 0; i < count && !is_tagged((uintptr_t)parts.list); i++) {
        parts.has_stored |= is_tagged((uintptr_t)parts.list[i].iov_base);
        if (parts.list[i].iov_len > SSIZE_MAX - parts.total)
            return (struct parts){0};
        parts.total += parts.list[i].iov_len;
    }
    return is_tagged((uintptr_t)parts.list) ? (struct parts){0} : parts;
}

/* Between a buffer and `size` bytes of the parts, after the first `skipped`. */
static void exchange(const struct parts *parts, size_t skipped, char *buffer, size_t size,
                     bool fills)
{
    for (const struct iovec *each = parts->list; size; each++) {
        size_t skip = least(skipped, each->iov_len), part = least(size, each->iov_len - skip);
        char *place = (char *)each->iov_base + skip;
        store_copy(fills ? place : buffer, fills ? buffer : place, part);
        skipped -= skip, buffer += part, size -= part;
    }
}

/* read, write and their like. Only a regular file is read again, since that never blocks. */
static long transfer(struct call *call, struct parts parts, long number)
{
    if (!parts.has_stored)
        return __store_issue(call);
    bool reads = number == SYS_read || number == SYS_pread64;
    char *buffer = store_scratch(least(parts.total, CHUNK));
    struct kstat file;
    for (size_t done = 0; buffer;) {
        size_t size = least(parts.total - done, CHUNK);
        struct call one = {
            number, {call->a[0], (long)buffer, size, call->a[3] + done}, call->cancel};
        if (!reads)
            exchange(&parts, done, buffer, size, false);
        long result = __store_issue(&one);
        if (result < 0)
            return done ? (long)done : result;
        if (reads)
            exchange(&parts, done, buffer, (size_t)result, true);
        done += (size_t)result;
        if ((size_t)result < size || done == parts.total ||
            (reads && (__syscall(SYS_fstat, call->a[0], &file) || !S_ISREG(file.st_mode))))
            return (long)done;
    }
    return -ENOMEM;
}

struct message {
    struct msghdr given;
    struct parts parts;
    struct iovec whole;
};

static bool prepare(struct message *m, struct msghdr *header, bool receives)
{
    m->given = *header;
    m->parts = parts_of(header->msg_iov, (size_t)header->msg_iovlen);
    header->msg_name = copied(header->msg_name, least(header->msg_namelen, CHUNK));
    header->msg_control = copied(header->msg_control, least(header->msg_controllen, CHUNK));
    if (!m->parts.has_stored)
        return true;
    m->whole.iov_len = least(m->parts.total, CHUNK);
    if (!(m->whole.iov_base = store_scratch(m->whole.iov_len)))
        return false;
    if (!receives)
        exchange(&m->parts, 0, m->whole.iov_base, m->whole.iov_len, false);
    header->msg_iov = &m->whole;
    header->msg_iovlen = 1;
    return true;
}

static void deliver(const struct message *m, struct msghdr *header, size_t size)
{
    const struct msghdr *given = &m->given;
    if (m->parts.has_stored)
        exchange(&m->parts, 0, m->whole.iov_base, least(size, m->whole.iov_len), true);
    if (header->msg_name != given->msg_name)
        store_copy(given->msg_name, header->msg_name,
                   least(given->msg_namelen, header->msg_namelen));
    if (header->msg_control != given->msg_control)
        store_copy(given->msg_control, header->msg_control, header->msg_controllen);
}

/* sendmsg and recvmsg, and their plurals. */
static long messages(struct call *call, bool receives, bool is_plural)
{
    size_t count = is_plural ? least((unsigned)call->a[2], MOST_MESSAGES) : 1;
    size_t size = is_plural ? sizeof(struct mmsghdr) : sizeof(struct msghdr);
    char *given = (char *)call->a[1];
    if (!given)
        return __store_issue(call);
    struct mmsghdr *headers = own_copy(given, count * size);
    struct message *list = store_scratch(count * sizeof *list);
    for (size_t i = 0; i < count; i++)
        if (!headers || !list || !prepare(&list[i], &headers[i].msg_hdr, receives))
            return -ENOMEM;
    call->a[1] = (long)headers;
    call->a[2] = is_plural ? (long)count : call->a[2];
    long result = by_rules(call, &(struct rule)IO(4, TIME), receives && is_plural);
    for (long i = 0; i < (is_plural ? result : receives && result >= 0); i++) {
        struct msghdr *header = &headers[i].msg_hdr;
        if (receives)
            deliver(&list[i], header, is_plural ? headers[i].msg_len : (size_t)result);
        header->msg_name = list[i].given.msg_name;
        header->msg_control = list[i].given.msg_control;
        header->msg_iov = list[i].given.msg_iov;
        header->msg_iovlen = list[i].given.msg_iovlen;
        store_copy(given + (size_t)i * size, header, size);
    }
    return result;
}

/* Two calls point to records that hold pointers. */
static bool copy_records(struct call *call)
{
    long *a = call->a;
    if (call->number == SYS_pselect6 && a[5]) {
        void **mask = own_copy((void *)a[5], 2 * sizeof *mask);
        if (mask)
            *mask = copied(*mask, MASK);
        a[5] = (long)mask;
        return mask;
    }
    if (call->number == SYS_spawn && a[3]) {
        struct action {
            uint64_t others[3];
            char *path;
        } *actions = own_copy((void *)a[3], (size_t)a[4] * sizeof *actions);
        for (long i = 0; actions && i < a[4]; i++)
            if ((int)actions[i].others[0] == 3 || (int)actions[i].others[0] == 4) /* open, chdir */
                actions[i].path = string(actions[i].path);
        a[3] = (long)actions;
        return actions;
    }
    return true;
}

long __store_with_arguments(struct call *call)
{
    const long number = call->number, *a = call->a;
    switch (number) {
    case SYS_read: case SYS_write: case SYS_pread64: case SYS_pwrite64:
        return transfer(call, parts_of(&(struct iovec){(void *)a[1], (size_t)a[2]}, 1), number);
    case SYS_readv: case SYS_writev:
        return transfer(call, parts_of((void *)a[1], (size_t)a[2]),
                        number == SYS_readv ? SYS_read : SYS_write);
    case SYS_preadv: case SYS_pwritev:
        return transfer(call, parts_of((void *)a[1], (size_t)a[2]),
                        number == SYS_preadv ? SYS_pread64 : SYS_pwrite64);
    case SYS_sendmsg: case SYS_recvmsg: case SYS_sendmmsg: case SYS_recvmmsg:
        return messages(call, number == SYS_recvmsg || number == SYS_recvmmsg,
                        number == SYS_sendmmsg || number == SYS_recvmmsg);
    case SYS_ioctl: case SYS_fcntl: case SYS_prctl: case SYS_shmctl:
        return by_rules(call, (struct rule[]){by_request(number, a)}, 1);
    default:
        if (!copy_records(call))
            return -ENOMEM;
        size_t index = (size_t)(number >= SYS_spawn ? OWN(number) : number);
        bool has_rules =
            index < sizeof rules / sizeof *rules && (number >= SYS_spawn || number < 448);
        return has_rules ? by_rules(call, rules[index], MOST_RULES) : __store_issue(call);
    }
}
