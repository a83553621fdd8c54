/*
 * TCP sockets are the host's. Only bind and connect ever give the host an address, which the
 * runtime has made from one that is granted.
 */
#include "base/log.h"
#include "net/host_socket.h"
#include "net/ip/grants.h"

static int check(struct file *file, struct waiter *waiter, enum use use,
                 const struct address *wanted, struct address *address)
{
    struct endpoint endpoint;
    int error = endpoint_from(&endpoint, wanted);
    if (error)
        return error;
    *address = endpoint_address(endpoint, wanted->any.sa_family);
    return grants_check(((struct host_socket *)file)->network, waiter, use, endpoint);
}

static int tcp_bind(struct file *file, const struct socket_user *user, const struct address *wanted)
{
    struct address address;
    int error = check(file, user->waiter, TCP_LISTEN, wanted, &address);
    if (!error && !(error = platform_socket_bind(host_file_handle(file), &address, address.size)))
        ((struct host_socket *)file)->bound = true;
    return error;
}

/* The host would bind an unbound socket to every address. */
static int tcp_listen(struct file *file, const struct socket_user *user UNUSED, int backlog)
{
    if (((struct host_socket *)file)->bound)
        return platform_socket_listen(host_file_handle(file), backlog);
    explain("a socket must be bound before it listens, and no option changes that");
    return -EACCES;
}

static int tcp_connect(struct file *file, const struct socket_user *user,
                       const struct address *wanted)
{
    struct address address;
    int error = check(file, user->waiter, TCP_CONNECT, wanted, &address);
    if (error || (error = host_socket_await(file, user->waiter, POLLOUT)))
        return error == -EAGAIN ? -EINPROGRESS : error;
    int handle = host_file_handle(file);
    error = platform_socket_connect(user->waiter->cpu, handle, &address, address.size);
    return (int)host_call_result(handle, POLLOUT, user->waiter, error);
}

static int tcp_accept(struct file *file, const struct socket_user *user, bool nonblocking,
                      struct file **accepted, struct address *peer)
{
    const struct host_socket *listener = (struct host_socket *)file;
    int handle = host_file_handle(file), error = host_socket_await(file, user->waiter, POLLIN);
    if (error)
        return error;
    peer->size = sizeof peer->storage;
    int made = platform_socket_accept(user->waiter->cpu, handle, &peer->storage, &peer->size,
                                      nonblocking ? SOCK_NONBLOCK : 0);
    error = host_socket_new(accepted, file->ops, sizeof *listener, listener->network, user->quota,
                            nonblocking, (int)host_call_result(handle, POLLIN, user->waiter, made));
    if (!error) {
        struct host_socket *socket = (struct host_socket *)*accepted;
        socket->receive_timeout = listener->receive_timeout;
        socket->send_timeout = listener->send_timeout;
        socket->linger = listener->linger;
    }
    return error;
}

static long tcp_send(struct file *file, struct message *message)
{
    message->address = NULL;
    return message->file_count || message->control_size ? -EOPNOTSUPP
                                                        : host_socket_send(file, message, NULL);
}

/* A plain recv is a read, which is quicker. Only recvmsg gives room for files, and wants flags. */
static long tcp_receive(struct file *file, struct message *message)
{
    if (!message->flags && !message->address && !message->files && io_size(&message->io))
        return host_socket_read(file, &message->io);
    return host_socket_receive(file, message, NULL);
}

static const struct socket_ops tcp_socket_ops = {
    .bind = tcp_bind,
    .listen = tcp_listen,
    .connect = tcp_connect,
    .accept = tcp_accept,
    .shutdown = host_socket_shutdown,
    .name = host_socket_name,
    .set_option = host_socket_set_option,
    .get_option = host_socket_get_option,
    .send = tcp_send,
    .receive = tcp_receive,
};

static const struct file_ops tcp_ops = {
    HOST_SOCKET_FILE_OPS,
    .read = host_socket_read,
    .write = host_socket_write,
    .write_from = host_socket_write_from,
    .socket = &tcp_socket_ops,
    .close = host_file_close,
};

int tcp_new(struct file **file, struct network *network, struct socket_kind kind,
            const struct socket_user *user)
{
    if (kind.protocol && kind.protocol != IPPROTO_TCP)
        return -EACCES;
    if (!network->grants) {
        explain("there is no network: allow an address with --connect HOST:PORT or --listen "
                "HOST:PORT");
        return -EACCES;
    }
    int type = SOCK_STREAM | (kind.nonblocking ? SOCK_NONBLOCK : 0);
    return host_socket_new(file, &tcp_ops, sizeof(struct host_socket), network, user->quota,
                           kind.nonblocking, platform_socket_new(kind.family, type, IPPROTO_TCP));
}
