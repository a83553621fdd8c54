#include "net/host_socket.h"

#include "base/time.h"

#include <netinet/tcp.h>
#include <string.h>

static struct host_socket *socket_of(struct file *file)
{
    return (struct host_socket *)file;
}

int host_socket_new(struct file **file, const struct file_ops *ops, size_t size,
                    struct network *network, struct quota *quota, bool nonblocking, int handle)
{
    int error = host_file_new(file, ops, size, quota, O_RDWR | (nonblocking ? O_NONBLOCK : 0), handle);
    if (!error)
        socket_of(*file)->network = network;
    return error;
}

int host_socket_await(struct file *file, struct waiter *waiter, short events)
{
    const struct host_socket *socket = socket_of(file);
    int64_t timeout = events == POLLIN ? socket->receive_timeout : socket->send_timeout;
    if (!timeout || (file->flags & O_NONBLOCK))
        return 0;
    bool started_again = waiter->deadline;
    int64_t deadline = waiter_deadline(waiter, timeout);
    if (!started_again)
        return 0;
    struct pollfd entry = {host_file_handle(file), events, 0};
    int ready = platform_poll(waiter->cpu, &entry, 1, time_left(deadline));
    return ready > 0 ? 0 : ready ? ready : -EAGAIN;
}

static int prepare(struct file *file, struct waiter *waiter, short events)
{
    return socket_of(file)->unconnected ? -ENOTCONN : host_socket_await(file, waiter, events);
}

/* The socket calls are quicker than read and write, and differ only where there are no bytes. */
long host_socket_read(struct file *file, struct io *io)
{
    int handle = host_file_handle(file), error = prepare(file, io->waiter, POLLIN);
    if (error || io->count != 1 || !io->vectors->iov_len)
        return error ? error : host_stream_read(file, io);
    long result =
        platform_socket_read(io->waiter->cpu, handle, io->vectors->iov_base, io->vectors->iov_len);
    return host_call_result(handle, POLLIN, io->waiter, result);
}

long host_socket_write(struct file *file, struct io *io)
{
    int handle = host_file_handle(file), error = prepare(file, io->waiter, POLLOUT);
    if (error || !io->count || !io->vectors->iov_len)
        return error ? error : host_stream_write(file, io);
    const struct msghdr message = {.msg_iov = io->vectors, .msg_iovlen = (size_t)io->count};
    return host_call_result(handle, POLLOUT, io->waiter,
                            platform_socket_send(io->waiter->cpu, handle, &message, 0));
}

long host_socket_write_from(struct file *file, struct waiter *waiter, int source, int64_t *offset,
                            size_t size)
{
    int error = prepare(file, waiter, POLLOUT);
    return error ? error : host_stream_write_from(file, waiter, source, offset, size);
}

/* Every socket is connected, so no address is passed on. Nor is any control message. */
static long exchange(struct file *file, struct io *io, short events, int *flags)
{
    const int allowed = MSG_DONTWAIT | MSG_NOSIGNAL | MSG_MORE | MSG_EOR | MSG_PEEK | MSG_WAITALL |
                        MSG_TRUNC | MSG_CMSG_CLOEXEC;
    if (*flags & ~allowed)
        return -EOPNOTSUPP;
    if (socket_of(file)->unconnected)
        return -ENOTCONN;
    const struct cpu *cpu = *flags & MSG_DONTWAIT ? NULL : io->waiter->cpu;
    int handle = host_file_handle(file), error = cpu ? host_socket_await(file, io->waiter, events) : 0;
    if (error)
        return error;
    struct msghdr message = {.msg_iov = io->vectors, .msg_iovlen = (size_t)io->count};
    long result = events == POLLOUT ? platform_socket_send(cpu, handle, &message, *flags)
                                    : platform_socket_receive(cpu, handle, &message, *flags);
    *flags = message.msg_flags;
    return host_call_result(handle, events, io->waiter, result);
}

long host_socket_send(struct file *file, struct io *io, int flags)
{
    return exchange(file, io, POLLOUT, &flags);
}

long host_socket_receive(struct file *file, struct io *io, int *flags)
{
    return exchange(file, io, POLLIN, flags);
}

int host_socket_shutdown(struct file *file, int how)
{
    return socket_of(file)->unconnected ? -ENOTCONN
                                        : platform_socket_shutdown(host_file_handle(file), how);
}

int host_socket_name(struct file *file, bool of_peer, struct address *address)
{
    if (of_peer && socket_of(file)->unconnected)
        return -ENOTCONN;
    address->size = sizeof address->storage;
    return platform_socket_name(host_file_handle(file), of_peer, &address->storage, &address->size);
}

/* Options that hold no pointer, and change neither where a socket reaches nor whom it blocks. */
static bool is_plain_option(int level, int name)
{
    if (level == SOL_SOCKET)
        return name == SO_REUSEADDR || name == SO_KEEPALIVE || name == SO_SNDBUF ||
               name == SO_RCVBUF || name == SO_RCVTIMEO || name == SO_SNDTIMEO ||
               name == SO_RCVLOWAT || name == SO_ERROR || name == SO_TYPE || name == SO_DOMAIN ||
               name == SO_ACCEPTCONN;
    if (level == IPPROTO_TCP)
        return name == TCP_NODELAY || name == TCP_CORK || name == TCP_KEEPIDLE ||
               name == TCP_KEEPINTVL || name == TCP_KEEPCNT || name == TCP_DEFER_ACCEPT ||
               name == TCP_QUICKACK || name == TCP_MAXSEG || name == TCP_INFO;
    return level == IPPROTO_IPV6 && name == IPV6_V6ONLY;
}

int host_socket_set_option(struct file *file, int level, int name, const void *value,
                           socklen_t size)
{
    struct host_socket *socket = socket_of(file);
    struct timeval time;
    if (!is_plain_option(level, name))
        return -ENOPROTOOPT;
    int error = platform_socket_set_option(host_file_handle(file), level, name, value, size);
    if (!error && level == SOL_SOCKET && (name == SO_RCVTIMEO || name == SO_SNDTIMEO) &&
        size >= sizeof time) {
        memcpy(&time, value, sizeof time);
        int64_t timeout = from_timeval(time);
        *(name == SO_RCVTIMEO ? &socket->receive_timeout : &socket->send_timeout) =
            timeout < 0 ? 1 : timeout; /* Linux takes a negative time as "at once" */
    }
    return error;
}

int host_socket_get_option(struct file *file, int level, int name, void *value, socklen_t *size)
{
    if (!is_plain_option(level, name))
        return -ENOPROTOOPT;
    return platform_socket_get_option(host_file_handle(file), level, name, value, size);
}
