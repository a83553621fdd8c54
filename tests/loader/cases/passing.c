/* Descriptors that pass over Unix sockets. */
#include "cases.h"

#include <sys/epoll.h>
#include <sys/eventfd.h>

enum { MOST = 253 };

struct rights {
    struct cmsghdr header;
    int fds[MOST + 1];
};

static long pass_many(int socket, const char *text, const int *fds, int count)
{
    struct rights rights = {{CMSG_LEN(count * 4), 0, SOL_SOCKET, SCM_RIGHTS}};
    memcpy(rights.fds, fds, count * 4);
    struct msghdr message = {.msg_iov = &(struct iovec){(char *)text, strlen(text)}, .msg_iovlen = 1,
                             .msg_control = &rights, .msg_controllen = CMSG_SPACE(count * 4)};
    return syscall(SYS_sendmsg, socket, &message, MSG_NOSIGNAL);
}

static long pass(int socket, int fd) { return pass_many(socket, "x", &fd, 1); }

static struct taken {
    char text[64];
    int count, flags, fds[MOST + 1];
} take_some(int socket, int room, int flags)
{
    struct taken taken = {""};
    struct rights rights;
    struct msghdr message = {.msg_iov = &(struct iovec){taken.text, 63}, .msg_iovlen = 1,
                             .msg_control = &rights, .msg_controllen = CMSG_LEN(room * 4)};
    CHECK(recvmsg(socket, &message, flags) >= 0);
    taken.flags = message.msg_flags;
    taken.count = message.msg_controllen ? (rights.header.cmsg_len - CMSG_LEN(0)) / 4 : 0;
    memcpy(taken.fds, rights.fds, taken.count * 4);
    return taken;
}

static int take(int socket)
{
    struct taken taken = take_some(socket, 1, 0);
    CHECK(taken.count == 1 && !taken.flags);
    return taken.fds[0];
}

static int has_no_writer(int fd) { return poll(&(struct pollfd){fd, POLLIN}, 1, 0) == 1; }

CASE(every_kind_of_descriptor_passes_over_every_kind_of_socket)
{
    const int types[] = {SOCK_STREAM, SOCK_DGRAM, SOCK_SEQPACKET};
    write_file("/work/file", "abcdef");
    for (int i = 0; i < 3; i++) {
        int ends[2], piped[2], other[2], epoll = epoll_create1(0), file = open("/work/file", O_RDONLY);
        CHECK(!socketpair(AF_UNIX, types[i], 0, ends) && !socketpair(AF_UNIX, SOCK_STREAM, 0, other) && !pipe(piped));
        CHECK(!epoll_ctl(epoll, EPOLL_CTL_ADD, piped[0], &(struct epoll_event){EPOLLIN}));
        int fds[] = {file, piped[1], other[0], epoll, eventfd(7, 0), open("/ro", O_PATH)};
        CHECK(pass_many(ends[0], "six", fds, 6) == 3);
        for (int j = 1; j < 6; j++)
            CHECK(!close(fds[j]));
        struct taken got = take_some(ends[1], MOST, MSG_CMSG_CLOEXEC);
        eventfd_t value;
        CHECK(!strcmp(got.text, "six") && got.count == 6 && fcntl(got.fds[0], F_GETFD) == FD_CLOEXEC);
        CHECK(lseek(file, 2, SEEK_SET) == 2 && holds(got.fds[0], "cdef"));
        CHECK(write(got.fds[1], "p", 1) == 1 && epoll_wait(got.fds[3], &(struct epoll_event){0}, 1, 0) == 1);
        CHECK(write(got.fds[2], "s", 1) == 1 && holds(other[1], "s"));
        CHECK(!eventfd_read(got.fds[4], &value) && value == 7);
        CHECK(holds(openat(got.fds[5], "text", O_RDONLY), "fixed"));
    }
}

CASE(descriptors_keep_their_place_in_a_stream)
{
    int ends[2], a[2], b[2];
    CHECK(!socketpair(AF_UNIX, SOCK_STREAM, 0, ends) && !pipe(a) && !pipe(b));
    CHECK(pass_many(ends[0], "one", &a[1], 1) == 3 && pass_many(ends[0], "two", &b[1], 1) == 3);
    CHECK(!close(a[1]) && !close(b[1]) && write(ends[0], "end", 3) == 3 && !close(ends[0]));
    CHECK(!has_no_writer(a[0]) && holds(ends[1], "one") && has_no_writer(a[0])); /* read drops them */
    struct taken peeked = take_some(ends[1], 1, MSG_PEEK), got = take_some(ends[1], 1, 0);
    CHECK(!strcmp(got.text, "two") && got.count == 1 && peeked.count == 1 && got.fds[0] != peeked.fds[0]);
    CHECK(write(got.fds[0], "b", 1) == 1 && holds(b[0], "b"));
    CHECK(!close(got.fds[0]) && !close(peeked.fds[0]) && has_no_writer(b[0]));
    got = take_some(ends[1], 1, 0);
    CHECK(!strcmp(got.text, "end") && !got.count);
}

CASE(descriptors_that_find_no_room_are_closed)
{
    int ends[2], piped[2];
    CHECK(!socketpair(AF_UNIX, SOCK_DGRAM, 0, ends) && !pipe(piped));
    for (int i = 0; i < 3; i++)
        CHECK(pass_many(ends[0], "x", (int[]){0, piped[1], piped[1]}, 3) == 1);
    CHECK(!close(piped[1]));
    struct taken got = take_some(ends[1], 1, 0);
    CHECK(got.count == 1 && got.flags == MSG_CTRUNC);
    CHECK(!setrlimit(RLIMIT_NOFILE, &(struct rlimit){got.fds[0] + 2, got.fds[0] + 2}));
    got = take_some(ends[1], 3, 0);
    CHECK(got.count == 1 && got.flags == MSG_CTRUNC);
    CHECK(!has_no_writer(piped[0]) && !close(ends[1]) && has_no_writer(piped[0]));
}

CASE(a_send_that_fails_holds_no_descriptor)
{
    int ends[2], piped[2], many[MOST + 1] = {0};
    CHECK(!socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends) && !pipe(piped));
    FAILS(pass_many(ends[0], "x", (int[]){piped[1], 999}, 2), EBADF);
    FAILS(pass_many(ends[0], "x", many, MOST + 1), EINVAL);
    CHECK(pass_many(ends[0], "x", many, MOST) == 1 && take_some(ends[1], MOST, 0).count == MOST);
    CHECK(pass_many(ends[0], "", &piped[1], 1) == 0);
    struct rights rights = {{CMSG_LEN(400), 0, SOL_SOCKET, SCM_RIGHTS}};
    FAILS(syscall(SYS_sendmsg, ends[0], &(struct msghdr){.msg_control = &rights, .msg_controllen = 24}, 0), EINVAL);
    while (write(ends[0], many, sizeof many) > 0) {}
    FAILS(pass(ends[0], piped[1]), EAGAIN);
    CHECK(!shutdown(ends[0], SHUT_WR));
    FAILS(pass(ends[0], piped[1]), EPIPE);
    CHECK(!close(piped[1]) && has_no_writer(piped[0]));
}

/* Linux collects in the background, after some Unix socket is closed. */
static void await_collection(int fd)
{
    do
        CHECK(!close(socket(AF_UNIX, SOCK_STREAM, 0)));
    while (ON_LINUX && poll(&(struct pollfd){fd, POLLIN}, 1, 10) != 1);
    CHECK(has_no_writer(fd));
}

CASE(sockets_that_only_hold_each_other_are_closed)
{
    int a[2], b[2], keeper[2], piped[2];
    CHECK(!socketpair(AF_UNIX, SOCK_DGRAM, 0, a) && !socketpair(AF_UNIX, SOCK_DGRAM, 0, b));
    CHECK(!socketpair(AF_UNIX, SOCK_DGRAM, 0, keeper) && !pipe(piped));
    CHECK(pass(a[0], b[1]) == 1 && pass(b[0], piped[1]) == 1 && pass(b[0], a[1]) == 1 && pass(keeper[0], a[1]) == 1);
    CHECK(!close(a[1]) && !close(b[1]) && !close(piped[1]) && !close(a[0]) && !close(b[0]));
    int first = take(keeper[1]); /* which has kept the cycle alive */
    struct taken second = take_some(first, 1, MSG_PEEK);
    struct taken writer = take_some(second.fds[0], 1, MSG_PEEK);
    CHECK(write(writer.fds[0], "!", 1) == 1 && holds(piped[0], "!"));
    CHECK(!close(first) && !close(second.fds[0]) && !close(writer.fds[0]));
    await_collection(piped[0]);
}

CASE(a_listener_that_waits_in_its_own_queue_is_closed)
{
    struct sockaddr_un name = {AF_UNIX, "/work/socket"};
    int piped[2], listener = socket(AF_UNIX, SOCK_STREAM, 0), client = socket(AF_UNIX, SOCK_STREAM, 0);
    CHECK(!pipe(piped) && !bind(listener, (void *)&name, sizeof name) && !listen(listener, 1));
    CHECK(!connect(client, (void *)&name, sizeof name) && pass_many(client, "x", (int[]){listener, piped[1]}, 2) == 1);
    CHECK(!close(listener) && !close(piped[1]) && !close(client));
    await_collection(piped[0]);
}

static void *pass_and_take(void *socket)
{
    for (int i = 0; i < 300; i++) {
        int own[2], *ends = socket;
        CHECK(!socketpair(AF_UNIX, SOCK_DGRAM, 0, own) && pass(own[0], own[1]) == 1);
        CHECK(pass(ends[0], own[1]) == 1 && !close(own[0]) && !close(own[1]));
        int any = take(ends[1]);
        if (i % 2)
            CHECK(!close(take(any)));
        CHECK(!close(any));
    }
    return NULL;
}

CASE(collecting_cycles_takes_nothing_that_threads_can_still_reach)
{
    int ends[2];
    CHECK(!socketpair(AF_UNIX, SOCK_DGRAM, 0, ends));
    pthread_t a = in_thread(pass_and_take, ends), b = in_thread(pass_and_take, ends);
    pass_and_take(ends), join(a), join(b);
}

/* Each socket waits in the next one's queue, as deep as the limit on open files allows. */
static int chain(int first, int most)
{
    int depth = 0, last = first;
    for (int ends[2]; depth < most && !socketpair(AF_UNIX, SOCK_DGRAM, 0, ends); depth++) {
        long sent = pass(ends[0], last);
        CHECK((sent == 1 || errno == ETOOMANYREFS) && !close(ends[0]) && !close(sent == 1 ? last : ends[1]));
        if (sent != 1)
            break;
        last = ends[1];
    }
    CHECK(!close(last));
    return depth;
}

/* For test_unix_isolation.py, which sets the host's limit on open files. */
ROLE(pass_to_the_limit)
{
    int piped[2], ends[2], fds[MOST] = {0}, held = 0;
    CHECK(!pipe(piped));
    int depth = chain(piped[1], 1 << 20);
    CHECK(has_no_writer(piped[0]) && !socketpair(AF_UNIX, SOCK_STREAM, 0, ends));
    while (pass_many(ends[0], "x", fds, MOST) == 1)
        held += MOST;
    CHECK(errno == ETOOMANYREFS && !close(ends[0]) && !close(ends[1]));
    for (int i = 0; i < 2 * held; i += MOST) { /* twice the limit, if cycles stayed */
        CHECK(!socketpair(AF_UNIX, SOCK_STREAM, 0, ends));
        fds[0] = ends[1];
        CHECK(pass_many(ends[0], "x", fds, MOST) == 1 && !close(ends[0]) && !close(ends[1]));
    }
    printf("%d %d\n", depth, held);
}

/* Standard input is a socket, down which come a directory and a file, both only for reading. */
ROLE(abuse_what_is_passed)
{
    int directory = take(0), file = take(0);
    FAILS(openat(directory, "text", O_WRONLY), EROFS);
    FAILS(openat(directory, "../secret", O_RDONLY), ENOENT);
    FAILS(write(file, "x", 1), EBADF);
    FAILS(fchmod(file, 0777), EROFS);
    for (int fd = -2; fd < 64; fd++) /* the host's handles have such numbers */
        if (fcntl(fd, F_GETFD) < 0)
            FAILS(pass(0, fd), EBADF);
    CHECK(pass(0, file) == 1);
}

SANDBOX_CASE(a_stranger_gets_only_what_is_passed, "confinement")
{
    int ends[2];
    CHECK(!socketpair(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0, ends));
    CHECK(pass(ends[0], open("/ro", O_RDONLY | O_CLOEXEC)) == 1 && pass(ends[0], open("/ro/text", O_RDONLY | O_CLOEXEC)) == 1);
    CHECK(!finish(start_as("/bin/stranger", "abuse_what_is_passed", "", ends[1], 1)));

    /* The host's descriptor that went with it does not show, nor does the runtime's stack. */
    unsigned char control[256], expected[256];
    memset(control, 0xaa, 256), memset(expected, 0xaa, 256);
    struct msghdr message = {.msg_control = control, .msg_controllen = 256};
    int next = dup(0);
    CHECK(!close(next) && !recvmsg(ends[0], &message, 0) && message.msg_controllen == CMSG_SPACE(4));
    memcpy(expected, &(struct rights){{CMSG_LEN(4), 0, SOL_SOCKET, SCM_RIGHTS}, {next}}, CMSG_SPACE(4));
    CHECK(!memcmp(control, expected, 256) && holds(next, "fixed"));
}

/* For test_unix_isolation.py: standard input is a Unix socket of the host's, with a descriptor in it. */
ROLE(take_from_the_host)
{
    struct rights rights;
    struct msghdr message = {.msg_control = &rights, .msg_controllen = sizeof rights};
    int ends[2];
    CHECK(!socketpair(AF_UNIX, SOCK_STREAM, 0, ends) && pass(ends[0], 0) == 1);
    for (int fd = take(ends[1]), i = 0; i < 2; i++, fd = 0) {
        FAILS(recvmsg(fd, &message, 0), ENOTSOCK);
        FAILS(pass(fd, 1), ENOTSOCK);
    }
    CHECK(holds(0, "x"));
}
