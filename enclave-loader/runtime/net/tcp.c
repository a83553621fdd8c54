/*
 * TCP sockets are the host's. Only bind and connect ever give the host an address: the runtime's
 * own copy of one that was granted.
 */
#include "net/host_socket.h"

static int tcp_bind(struct file *file, const struct address *wanted)
{
    struct host_socket *socket = (struct host_socket *)file;
    const struct address *address = network_granted(socket->network, wanted, true);
    int error = address ? platform_socket_bind(host_file_handle(file), &address->any, address->size)
                        : -EACCES;
    if (!error)
        socket->bound = true;
    return error;
}

/* The host would bind an unbound socket to every address. */
static int tcp_listen(struct file *file, int backlog)
{
    const struct host_socket *socket = (struct host_socket *)file;
    return socket->bound ? platform_socket_listen(host_file_handle(file), backlog) : -EACCES;
}

static int tcp_connect(struct file *file, struct waiter *waiter, const struct address *wanted)
{
    const struct host_socket *socket = (struct host_socket *)file;
    const struct address *address = network_granted(socket->network, wanted, false);
    int error = address ? host_socket_await(file, waiter, POLLOUT) : -EACCES;
    if (error)
        return error == -EAGAIN ? -EINPROGRESS : error;
    int handle = host_file_handle(file);
    error = platform_socket_connect(waiter->cpu, handle, &address->any, address->size);
    return (int)host_call_result(handle, POLLOUT, waiter, error);
}

static int tcp_accept(struct file *file, struct waiter *waiter, struct quota *quota,
                      bool nonblocking, struct file **accepted, struct address *peer)
{
    const struct host_socket *listener = (struct host_socket *)file;
    int handle = host_file_handle(file), error = host_socket_await(file, waiter, POLLIN);
    if (error)
        return error;
    peer->size = sizeof peer->storage;
    int made = platform_socket_accept(waiter->cpu, handle, &peer->storage, &peer->size,
                                      nonblocking ? SOCK_NONBLOCK : 0);
    error = host_socket_new(accepted, file->ops, sizeof *listener, listener->network, quota,
                            nonblocking, (int)host_call_result(handle, POLLIN, waiter, made));
    if (!error) {
        struct host_socket *socket = (struct host_socket *)*accepted;
        socket->receive_timeout = listener->receive_timeout;
        socket->send_timeout = listener->send_timeout;
    }
    return error;
}

static const struct socket_ops tcp_socket_ops = {
    HOST_SOCKET_OPS,        .bind = tcp_bind,     .listen = tcp_listen,
    .connect = tcp_connect, .accept = tcp_accept, .name = host_socket_name,
    .get_option = host_socket_get_option,
};

static const struct file_ops tcp_ops = {HOST_SOCKET_FILE_OPS, .socket = &tcp_socket_ops,
                                        .close = host_file_close};

int tcp_new(struct file **file, struct network *network, struct socket_kind kind,
            struct quota *quota)
{
    if ((kind.protocol && kind.protocol != IPPROTO_TCP) || !network->endpoints)
        return -EACCES;
    int type = SOCK_STREAM | (kind.nonblocking ? SOCK_NONBLOCK : 0);
    return host_socket_new(file, &tcp_ops, sizeof(struct host_socket), network, quota,
                           kind.nonblocking, platform_socket_new(kind.family, type, IPPROTO_TCP));
}
