/* Unix sockets by name: their files, their datagrams, and who is at the other end. */
#include "cases.h"

#include <stddef.h>

struct name {
    struct sockaddr_un address;
    socklen_t size;
};

static struct name name_of(const char *text)
{
    struct name name = {{AF_UNIX}, offsetof(struct sockaddr_un, sun_path) + strlen(text) + (text[0] != '@')};
    strcpy(name.address.sun_path, text);
    name.address.sun_path[0] *= text[0] != '@';
    return name;
}

static int at(int fd, const char *text, int (*use)(int, const struct sockaddr *, socklen_t))
{
    struct name name = name_of(text);
    return use(fd, (void *)&name.address, name.size) ? -1 : fd;
}

static int stream(void) { return socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0); }
static int datagrams(void) { return socket(AF_UNIX, SOCK_DGRAM, 0); }

static int listener_at(const char *text)
{
    int fd = at(stream(), text, bind);
    CHECK(!listen(fd, 9));
    return fd;
}

static int is_named(int fd, int (*get)(int, struct sockaddr *, socklen_t *), const char *text)
{
    struct name got = {.size = sizeof got.address}, expected = name_of(text);
    return !get(fd, (void *)&got.address, &got.size) && got.size == expected.size && !memcmp(&got, &expected, got.size);
}

static long send_to(int fd, const char *text, const char *to, int flags)
{
    struct name name = name_of(to);
    return sendto(fd, text, strlen(text), flags, (void *)&name.address, name.size);
}

static void check_socket_file(const char *directory)
{
    struct stat status;
    umask(027);
    CHECK(!chdir(directory));
    int listener = listener_at("s");
    CHECK(!lstat("s", &status) && status.st_mode == (S_IFSOCK | 0750) && !chmod("s", 0600));
    CHECK(open("s", O_RDONLY) < 0);
    FAILS(at(stream(), "s", bind), EADDRINUSE);
    FAILS(at(stream(), "absent/s", bind), ENOENT);
    FAILS(at(listener, "second", bind), EINVAL);
    FAILS(access("second", F_OK), ENOENT);

    CHECK(!rename("s", "moved") && !symlink("moved", "link") && !link("moved", "hard"));
    FAILS(at(stream(), "s", connect), ENOENT);
    CHECK(at(stream(), "link", connect) >= 0 && at(stream(), "hard", connect) >= 0);
    FAILS(at(datagrams(), "moved", connect), EPROTOTYPE);
    FAILS(at(stream(), ".", connect), ECONNREFUSED);

    CHECK(!unlink("hard") && !unlink("moved") && !mknod("moved", S_IFSOCK | 0600, 0));
    FAILS(at(stream(), "moved", connect), ECONNREFUSED); /* another file, whatever its number */
    CHECK(!close(listener_at("stale")));
    FAILS(at(stream(), "stale", connect), ECONNREFUSED);
    FAILS(at(stream(), "stale", bind), EADDRINUSE);
}

CASE(a_unix_socket_is_a_file_in_a_grant) { check_socket_file("/work"); }

CASE(a_unix_socket_is_a_file_in_memory)
{
    mkdir("/tmp", 0777);
    check_socket_file("/tmp");
}

SANDBOX_CASE(a_unix_socket_where_no_file_can_be_made_has_only_its_name, "Linux refuses")
{
    const char *names[] = {"/ro/s", "/s", "/var/run/s", "run/s"};
    for (int i = 0; i < 4; i++) {
        FAILS(at(stream(), names[i], connect), ENOENT);
        int listener = listener_at(names[i]);
        FAILS(access(names[i], F_OK), ENOENT);
        FAILS(at(stream(), names[i], bind), EADDRINUSE);
        CHECK(at(stream(), names[i], connect) >= 0 && !close(listener) && listener_at(names[i]) >= 0);
    }
}

SANDBOX_CASE(a_program_with_an_older_libc_binds_again_without_unlink, "Linux refuses")
{
    struct name name = name_of("/work/s");
    int first = listener_at("/work/s"), second = stream();
    FAILS(syscall(SYS_bind, second, &name, name.size), EADDRINUSE);
    CHECK(!close(first) && !syscall(SYS_bind, second, &name, name.size) && !listen(second, 1));
    CHECK(at(stream(), "/work/s", connect) >= 0);
}

CASE(both_ends_of_a_unix_connection_know_the_names)
{
    int listener = listener_at("/work/../work/server"), client = at(stream(), "@client", bind);
    struct name peer = {.size = sizeof peer.address};
    FAILS(getpeername(client, (void *)&peer, &peer.size), ENOTCONN);
    CHECK(at(client, "/work/server", connect) >= 0);
    FAILS(at(client, "/work/server", connect), EISCONN);
    int served = accept4(listener, (void *)&peer, &peer.size, SOCK_NONBLOCK);
    CHECK(peer.size == 9 && !memcmp(peer.address.sun_path, "\0client", 7));
    CHECK(is_named(served, getsockname, "/work/../work/server") && is_named(served, getpeername, "@client"));
    CHECK(is_named(client, getpeername, "/work/../work/server") && is_named(client, getsockname, "@client"));
    FAILS(read(served, &peer, 1), EAGAIN);
    FAILS(send_to(client, "x", "/work/server", 0), EISCONN);
}

static struct ucred peer_of(int fd)
{
    struct ucred peer;
    CHECK(!getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer}));
    return peer;
}

ROLE(connect_to_parent)
{
    CHECK(peer_of(at(stream(), argument, connect)).pid == getppid());
}

CASE(a_unix_socket_knows_its_peer_by_the_sandboxs_ids)
{
    int ends[2], listener = listener_at("/work/s");
    CHECK(!socketpair(AF_UNIX, SOCK_DGRAM, 0, ends) && peer_of(ends[0]).pid == getpid());
    CHECK(peer_of(stream()).pid == 0 && peer_of(stream()).uid == (uid_t)-1);
    pid_t child = start("connect_to_parent", "/work/s");
    CHECK(!finish(child));
    struct ucred peer = peer_of(accept(listener, NULL, NULL));
    CHECK(peer.pid == child && peer.uid == geteuid() && peer.gid == getegid());
}

SANDBOX_CASE(a_dropped_user_is_seen_by_its_peer_and_kept_from_a_private_socket, "needs root")
{
    int private = listener_at("/tmp/private"), public = listener_at("/tmp/public");
    CHECK(private >= 0 && !chmod("/tmp/public", 0666));
    int other = !setgid(77) && !setuid(66); /* only if the loader is root */
    CHECK(other || !chmod("/tmp/private", 0));
    FAILS(at(stream(), "/tmp/private", connect), EACCES);
    CHECK(at(stream(), "/tmp/public", connect) >= 0);
    struct ucred peer = peer_of(accept(public, NULL, NULL));
    CHECK(peer.uid == geteuid() && peer.gid == getegid() && (!other || peer.uid == 66));
}

CASE(unix_datagrams_go_by_name_and_say_who_sent_them)
{
    int server = at(datagrams(), "/work/log", bind), named = at(datagrams(), "@named", bind), plain = datagrams();
    struct name from = {.size = sizeof from.address};
    char text[8];
    FAILS(write(plain, "x", 1), ENOTCONN);
    FAILS(listen(server, 1), EOPNOTSUPP);
    CHECK(send_to(plain, "one", "/work/log", 0) == 3 && send_to(named, "second", "/work/log", 0) == 6);
    CHECK(recvfrom(server, text, 8, 0, (void *)&from, &from.size) == 3 && !from.size);
    from.size = sizeof from.address;
    CHECK(recvfrom(server, text, 2, MSG_TRUNC, (void *)&from, &from.size) == 6 && from.size == 8);
    CHECK(sendto(server, "back", 4, 0, (void *)&from, from.size) == 4 && holds(named, "back"));

    CHECK(at(named, "/work/log", connect) >= 0 && is_named(named, getpeername, "/work/log"));
    FAILS(send_to(plain, "x", "@named", 0), EPERM);
    CHECK(write(named, "three", 5) == 5 && holds(server, "three") && !close(server));
    FAILS(write(named, "x", 1), ECONNREFUSED);
    FAILS(send_to(plain, "x", "/work/log", 0), ECONNREFUSED);

    from = (struct name){{AF_UNIX}, sizeof from.address};
    CHECK(!bind(plain, (void *)&from, sizeof(sa_family_t)) && !getsockname(plain, (void *)&from, &from.size));
    CHECK(from.size == 8 && !sendto(datagrams(), "", 0, 0, (void *)&from, from.size) && !recv(plain, text, 8, 0));
}

static void *send_until_refused(void *count)
{
    for (int fd = datagrams(); send_to(fd, "x", "@full", 0) == 1;)
        ++*(_Atomic int *)count;
    CHECK(errno == ECONNREFUSED);
    return NULL;
}

CASE(a_full_unix_datagram_queue_makes_its_sender_wait)
{
    int server = at(datagrams(), "@full", bind), client = datagrams();
    _Atomic int sent = 0;
    while (send_to(client, "x", "@full", MSG_DONTWAIT) == 1) {}
    CHECK(errno == EAGAIN && !setsockopt(client, SOL_SOCKET, SO_SNDTIMEO, &(struct timeval){0, 1000}, 16));
    FAILS(send_to(client, "x", "@full", 0), EAGAIN);
    pthread_t sender = in_thread(send_until_refused, &sent);
    for (int i = 0; i < 2000; i++)
        CHECK(holds(server, "x"));
    CHECK(!close(server) && !join(sender) && sent > 1000);
}

static void *connect_many(void *unused)
{
    for (int i = 0; i < 600; i++)
        CHECK(!close(at(stream(), "@busy", connect)));
    return unused;
}

CASE(a_full_unix_listener_makes_its_client_wait)
{
    int listener = listener_at("@busy"), waiting = 0;
    for (int fd; at(fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0), "@busy", connect) >= 0; waiting++)
        CHECK(!close(fd));
    CHECK(errno == EAGAIN);
    pthread_t client = in_thread(connect_many, NULL);
    for (int i = 0; i < waiting + 600; i++)
        CHECK(!close(accept(listener, NULL, NULL)));
    join(client);
}

CASE(several_messages_go_in_one_call)
{
    int ends[2];
    char got[3][8];
    struct iovec out[] = {{"a", 1}, {"bc", 2}}, in[] = {{got[0], 8}, {got[1], 8}, {got[2], 8}};
    struct mmsghdr sent[3] = {0}, received[3] = {0};
    for (int i = 0; i < 3; i++) {
        sent[i].msg_hdr = (struct msghdr){.msg_iov = i < 2 ? &out[i] : NULL, .msg_iovlen = 1};
        received[i].msg_hdr = (struct msghdr){.msg_iov = &in[i], .msg_iovlen = 1};
    }
    CHECK(!socketpair(AF_UNIX, SOCK_DGRAM, 0, ends));
    CHECK(syscall(SYS_sendmmsg, ends[0], sent, 3, 0) == 2 && sent[1].msg_len == 2);
    CHECK(recvmmsg(ends[1], received, 3, MSG_WAITFORONE, NULL) == 2 && received[1].msg_len == 2 && got[1][1] == 'c');
    FAILS(recvmmsg(ends[1], received, 3, MSG_DONTWAIT, NULL), EAGAIN);
    CHECK(syscall(SYS_sendmmsg, ends[0], sent, 2, 0) == 2 && recvmmsg(ends[1], received, 3, 0, &(struct timespec){0}) == 1);
}

/* For test_unix_isolation.py: the argument is a socket of the host's, of one type or the other. */
ROLE(reach_for_the_host)
{
    FAILS(at(stream(), argument, connect), ECONNREFUSED);
    FAILS(at(datagrams(), argument, connect), ECONNREFUSED);
    FAILS(send_to(datagrams(), "x", argument, 0), ECONNREFUSED);
    int ends[2];
    CHECK(!socketpair(AF_UNIX, SOCK_DGRAM, 0, ends));
    FAILS(send_to(ends[0], "x", argument, 0), ECONNREFUSED);
}

/* Likewise: it listens until its input ends, and nobody comes. */
ROLE(listen_by_name)
{
    int listener = listener_at(argument);
    ready();
    CHECK(holds(0, "") && !poll(&(struct pollfd){listener, POLLIN}, 1, 0));
}
