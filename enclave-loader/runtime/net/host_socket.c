#include "net/host_socket.h"

#include "base/time.h"
#include "platform/network.h"

static struct host_socket *socket_of(struct file *file)
{
    return (struct host_socket *)file;
}

int host_socket_new(struct file **file, const struct file_ops *ops, size_t size,
                    struct network *network, struct quota *quota, bool nonblocking, int handle)
{
    int error =
        host_file_new(file, ops, size, quota, O_RDWR | (nonblocking ? O_NONBLOCK : 0), handle);
    if (!error)
        socket_of(*file)->network = network;
    return error;
}

static int64_t timeout_of(struct file *file, short events)
{
    return events == POLLIN ? socket_of(file)->receive_timeout : socket_of(file)->send_timeout;
}

int64_t host_socket_deadline(struct file *file, struct waiter *waiter, short events)
{
    int64_t timeout = timeout_of(file, events);
    return waiter_deadline(waiter, timeout ? timeout : NEVER);
}

int host_socket_await(struct file *file, struct waiter *waiter, short events)
{
    int64_t timeout = timeout_of(file, events);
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
    struct msghdr message = {.msg_iov = io->vectors, .msg_iovlen = (size_t)io->count};
    return host_call_result(handle, POLLOUT, io->waiter,
                            platform_socket_send(io->waiter->cpu, handle, &message, 0));
}

long host_socket_write_from(struct file *file, struct waiter *waiter, int source, int64_t *offset,
                            size_t size)
{
    int error = prepare(file, waiter, POLLOUT);
    return error ? error : host_stream_write_from(file, waiter, source, offset, size);
}

long socket_read(struct file *file, struct io *io)
{
    return io_size(io) ? file->ops->socket->receive(file, &(struct message){.io = *io}) : 0;
}

long socket_write(struct file *file, struct io *io)
{
    return file->ops->socket->send(file, &(struct message){.io = *io, .quota = file->quota});
}

/* Fills in the host's form of the message, and the CPU to sleep on if it may. */
static int begin(struct file *file, const struct message *message, short events,
                 struct msghdr *header, const struct cpu **cpu)
{
    *header = (struct msghdr){.msg_name = message->address,
                              .msg_iov = message->io.vectors,
                              .msg_iovlen = (size_t)message->io.count,
                              .msg_control = message->control_size ? message->control : NULL,
                              .msg_controllen = message->control_size};
    if (message->address)
        header->msg_namelen =
            events == POLLIN ? sizeof message->address->storage : message->address->size;
    *cpu = message->flags & MSG_DONTWAIT ? NULL : message->io.waiter->cpu;
    if (message->flags & ~MESSAGE_FLAGS)
        return -EOPNOTSUPP;
    if (socket_of(file)->unconnected)
        return -ENOTCONN;
    return *cpu ? host_socket_await(file, message->io.waiter, events) : 0;
}

long host_socket_send(struct file *file, struct message *message, const uint64_t *mark)
{
    struct msghdr header;
    const struct cpu *cpu;
    int handle = host_file_handle(file), error = begin(file, message, POLLOUT, &header, &cpu);
    if (error)
        return error;
    long result = mark ? platform_socket_send_marked(cpu, handle, header, message->flags, *mark)
                       : platform_socket_send(cpu, handle, &header, message->flags);
    return host_call_result(handle, POLLOUT, message->io.waiter, result);
}

long host_socket_receive(struct file *file, struct message *message, uint64_t *mark)
{
    struct msghdr header;
    const struct cpu *cpu;
    int handle = host_file_handle(file), error = begin(file, message, POLLIN, &header, &cpu);
    if (error)
        return error;
    long result = mark ? platform_socket_receive_marked(cpu, handle, &header, message->flags, mark)
                       : platform_socket_receive(cpu, handle, &header, message->flags);
    if (result < 0)
        return host_call_result(handle, POLLIN, message->io.waiter, result);
    message->flags = header.msg_flags;
    message->control_size = header.msg_controllen;
    if (message->address)
        message->address->size = header.msg_namelen;
    return result;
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
