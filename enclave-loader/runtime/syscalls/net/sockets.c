/* The calls on sockets. The gate has checked that the file has `socket` operations. */
#include "syscalls/calls.h"

#include <string.h>

static const struct socket_ops *ops(const struct call *call)
{
    return call->file->ops->socket;
}

static struct socket_kind kind_of(const struct call *call)
{
    int type = (int)call->a[1];
    return (struct socket_kind){(int)call->a[0], type & ~SOCKET_FLAGS, (int)call->a[2],
                                type & SOCK_NONBLOCK};
}

long sys_socket(struct call *call)
{
    struct file *file;
    struct process *process = call->process;
    int error = socket_new(&file, &process->runtime->network, kind_of(call), process->quota);
    return error ? error : add_file(call, file, call->a[1] & SOCK_CLOEXEC);
}

long sys_socketpair(struct call *call)
{
    struct file *files[2];
    struct process *process = call->process;
    int error = socket_pair(files, &process->runtime->network, kind_of(call), process->quota);
    return error ? error : add_pair(call, files, call->a[3], call->a[1] & SOCK_CLOEXEC);
}

/* A path is made canonical, in `path`, if it can be. */
static int get_address(const struct call *call, struct address *address, char path[PATH_MAX])
{
    char text[sizeof address->local.sun_path + 1] = "";
    *address = (struct address){.storage = {0}, .size = (socklen_t)call->a[2]};
    if (address->size > sizeof address->storage)
        return -EINVAL;
    if (copy_in(call->process, &address->storage, call->a[1], address->size))
        return -EFAULT;
    if (address->any.sa_family == AF_UNIX && address->local.sun_path[0]) {
        memcpy(text, address->local.sun_path, sizeof address->local.sun_path);
        address->path = canonical_path(call, text, path) ? strcpy(path, text) : path;
    }
    return 0;
}

long sys_bind(struct call *call)
{
    struct address address;
    char path[PATH_MAX];
    int error = get_address(call, &address, path);
    return error ? error : ops(call)->bind(call->file, &address);
}

long sys_connect(struct call *call)
{
    struct address address;
    char path[PATH_MAX];
    int error = get_address(call, &address, path);
    return error ? error : ops(call)->connect(call->file, &call->thread->waiter, &address);
}

long sys_listen(struct call *call)
{
    return ops(call)->listen(call->file, (int)call->a[1]);
}

/* Stores as much as the length at `size_address` allows, and then the true length there. */
static int put_sized(const struct call *call, uint64_t address, uint64_t size_address,
                     const void *value, socklen_t size)
{
    int room;
    if (GET(room, size_address))
        return -EFAULT;
    if (room < 0)
        return -EINVAL;
    if (copy_out(call->process, address, value, (socklen_t)room < size ? (socklen_t)room : size))
        return -EFAULT;
    return PUT(size_address, size);
}

long sys_accept4(struct call *call)
{
    struct file *file;
    struct address peer = {.storage = {0}};
    int flags = call->number == SYS_accept4 ? (int)call->a[3] : 0;
    if (flags & ~SOCKET_FLAGS)
        return -EINVAL;
    int error = descriptor_check_room(&call->process->descriptors, call->process->quota);
    if (!error)
        error = ops(call)->accept(call->file, &call->thread->waiter, call->process->quota,
                                  flags & SOCK_NONBLOCK, &file, &peer);
    if (error)
        return error;
    if (call->a[1] && (error = put_sized(call, call->a[1], call->a[2], &peer.storage, peer.size))) {
        file_put(file);
        return error;
    }
    return add_file(call, file, flags & SOCK_CLOEXEC);
}

long sys_shutdown(struct call *call)
{
    return ops(call)->shutdown(call->file, (int)call->a[1]);
}

long sys_getsockname(struct call *call)
{
    struct address address = {.storage = {0}};
    int error = ops(call)->name(call->file, call->number == SYS_getpeername, &address);
    return error ? error : put_sized(call, call->a[1], call->a[2], &address.storage, address.size);
}

long sys_setsockopt(struct call *call)
{
    uint8_t value[256];
    socklen_t size = (socklen_t)call->a[4];
    if (size > sizeof value)
        return -EINVAL;
    if (copy_in(call->process, value, call->a[3], size))
        return -EFAULT;
    return ops(call)->set_option(call->file, (int)call->a[1], (int)call->a[2], value, size);
}

long sys_getsockopt(struct call *call)
{
    uint8_t value[256] = {0};
    socklen_t size;
    if (GET(size, call->a[4]))
        return -EFAULT;
    size = size < sizeof value ? size : sizeof value;
    int error = ops(call)->get_option(call->file, (int)call->a[1], (int)call->a[2], value, &size);
    return error ? error : put_sized(call, call->a[3], call->a[4], value, size);
}

static long exchange(const struct call *call, bool send, struct iovec *vectors, int count,
                     int *flags)
{
    struct io io = {&call->thread->waiter, vectors, count, AT_POSITION};
    if (!send)
        return ops(call)->receive(call->file, &io, flags);
    long result = ops(call)->send(call->file, &io, *flags);
    return *flags & MSG_NOSIGNAL ? result : after_write(call, result);
}

static long exchange_one(const struct call *call, bool send)
{
    struct iovec vector = {buffer(call->process, call->a[1], call->a[2]), call->a[2]};
    int flags = (int)call->a[3];
    return vector.iov_base ? exchange(call, send, &vector, 1, &flags) : -EFAULT;
}

long sys_sendto(struct call *call)
{
    return exchange_one(call, true);
}

long sys_recvfrom(struct call *call)
{
    long result = exchange_one(call, false);
    socklen_t none = 0;
    return result >= 0 && call->a[4] && PUT(call->a[5], none) ? -EFAULT : result;
}

static long exchange_many(const struct call *call, bool send)
{
    struct iovec vectors[IOV_MAX];
    struct msghdr given;
    long result = GET(given, call->a[1]);
    if (result ||
        (result = copy_vectors(call->process, vectors, (uint64_t)given.msg_iov, given.msg_iovlen)))
        return result;
    if (send && given.msg_controllen)
        return -EOPNOTSUPP;
    given.msg_flags = (int)call->a[2];
    result = exchange(call, send, vectors, (int)given.msg_iovlen, &given.msg_flags);
    given.msg_namelen = 0;
    given.msg_controllen = 0;
    return result >= 0 && !send && PUT(call->a[1], given) ? -EFAULT : result;
}

long sys_sendmsg(struct call *call)
{
    return exchange_many(call, true);
}

long sys_recvmsg(struct call *call)
{
    return exchange_many(call, false);
}
