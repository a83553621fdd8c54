#include "sweep.h"

PLAIN(socket, listen, shutdown)

static int pair[2], listener;
static struct sockaddr_un name = {AF_UNIX, "\0sweep"};

static int with_connection(void)
{
    int fd = socket(AF_UNIX, SOCK_STREAM, 0);
    CHECK(!connect(fd, (void *)&name, sizeof name) && !close(fd));
    return listener;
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
    FAULTS(poll, ZERO, 1, 0) FAULTS(ppoll, ZERO, 1, ZERO, ZERO, 8)
    FAULTS(select, 64, ZERO, ZERO, ZERO, ZERO)
    FAULTS(pselect6, 64, ZERO, ZERO, ZERO, ZERO, P((long[]){ZERO, 8}))
    FAULTS(epoll_ctl, epoll, EPOLL_CTL_MOD, pair[0], ZERO)
    FAULTS(epoll_wait, epoll, OUT, 4, 0) FAULTS(epoll_pwait, epoll, OUT, 4, 0, ZERO, 8)
}
