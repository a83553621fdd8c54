#include "sweep.h"

PLAIN(socket, listen, shutdown)

enum { SYS_look_up = 1020 };

#define MESSAGES P(&(struct mmsghdr){{.msg_iov = (void *)VECTOR, .msg_iovlen = 1}})

static int pair[2], listener;
static struct sockaddr_un name = {AF_UNIX, "\0sweep"};

static int with_connection(void)
{
    int fd = socket(AF_UNIX, SOCK_STREAM, 0);
    CHECK(!connect(fd, (void *)&name, sizeof name) && !close(fd));
    return listener;
}

static struct iovec one = {scratch, 1};
static struct { struct cmsghdr header; int fd; } rights = {{CMSG_LEN(4), 0, SOL_SOCKET, SCM_RIGHTS}, 1};

static int with_rights(void)
{
    static int ends[2];
    CHECK(ends[0] || !socketpair(AF_UNIX, SOCK_STREAM, 0, ends));
    CHECK(sendmsg(ends[1], &(struct msghdr){.msg_iov = &one, .msg_iovlen = 1, .msg_control = &rights, .msg_controllen = sizeof rights}, 0) == 1);
    return ends[0];
}

void sweep_sockets(void)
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
    FAULTS(sendmmsg, pair[0], MESSAGES, 1) FAULTS(recvmmsg, with_data(pair[0], pair[1]), MESSAGES, 1, 0, ZERO)
    FAULTS(sendto, pair[0], (long)scratch, 8, 0, ZERO, 16)
    FAULTS(sendmsg, pair[0], (long)&(struct msghdr){(void *)ZERO, 16, .msg_control = (void *)P(&rights), .msg_controllen = sizeof rights})
    FAULTS(recvmsg, with_rights(), (long)&(struct msghdr){.msg_iov = &one, .msg_iovlen = 1, .msg_control = (void *)OUT, .msg_controllen = sizeof rights})
    FAULTS(look_up, P("localhost"), (long)scratch, 1)
    FAULTS(poll, ZERO, 1, 0) FAULTS(ppoll, ZERO, 1, ZERO, ZERO, 8)
    FAULTS(select, 64, ZERO, ZERO, ZERO, ZERO)
    FAULTS(pselect6, 64, ZERO, ZERO, ZERO, ZERO, P((long[]){ZERO, 8}))
    FAULTS(epoll_ctl, epoll, EPOLL_CTL_MOD, pair[0], ZERO)
    FAULTS(epoll_wait, epoll, OUT, 4, 0) FAULTS(epoll_pwait, epoll, OUT, 4, 0, ZERO, 8)
}
