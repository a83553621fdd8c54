/* The calls that make, connect and adjust sockets, and the one that looks up a name. */
#include "syscalls/net/sockets.h"

static struct socket_user user_of(const struct call *call)
{
    struct process *process = call->process;
    return (struct socket_user){
        &call->thread->waiter,
        process->quota,
        {{process->pid, process->user.uid.effective, process->user.gid.effective}, process->job}};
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
    const struct socket_user user = user_of(call);
    int error = socket_new(&file, &call->process->runtime->network, kind_of(call), &user);
    return error ? error : add_file(call, file, call->a[1] & SOCK_CLOEXEC);
}

long sys_socketpair(struct call *call)
{
    struct file *files[2];
    const struct socket_user user = user_of(call);
    int error = socket_pair(files, &call->process->runtime->network, kind_of(call), &user);
    return error ? error : add_pair(call, files, call->a[3], call->a[1] & SOCK_CLOEXEC);
}

long sys_bind(struct call *call)
{
    struct address address;
    char path[PATH_MAX];
    const struct socket_user user = user_of(call);
    int error = get_address(call, &address, call->a[1], call->a[2]);
    if (error || (error = make_socket_file(call, &address, path)))
        return error;
    if ((error = socket_ops(call)->bind(call->file, &user, &address)) && error != -EADDRINUSE)
        remove_socket_file(call, &address);
    address_put(&address);
    return error;
}

long sys_connect(struct call *call)
{
    struct address address;
    char path[PATH_MAX];
    const struct socket_user user = user_of(call);
    int error = get_address(call, &address, call->a[1], call->a[2]);
    if (error || (error = find_socket_file(call, &address, path)))
        return error;
    error = socket_ops(call)->connect(call->file, &user, &address);
    address_put(&address);
    return error;
}

long sys_listen(struct call *call)
{
    const struct socket_user user = user_of(call);
    return socket_ops(call)->listen(call->file, &user, (int)call->a[1]);
}

long sys_accept4(struct call *call)
{
    struct file *file;
    struct address peer = {.storage = {0}};
    const struct socket_user user = user_of(call);
    int flags = call->number == SYS_accept4 ? (int)call->a[3] : 0;
    if (flags & ~SOCKET_FLAGS)
        return -EINVAL;
    int error = descriptor_check_room(&call->process->descriptors, call->process->quota);
    if (!error)
        error = socket_ops(call)->accept(call->file, &user, flags & SOCK_NONBLOCK, &file, &peer);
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
    return socket_ops(call)->shutdown(call->file, (int)call->a[1]);
}

long sys_getsockname(struct call *call)
{
    struct address address = {.storage = {0}};
    int error = socket_ops(call)->name(call->file, call->number == SYS_getpeername, &address);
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
    return socket_ops(call)->set_option(call->file, (int)call->a[1], (int)call->a[2], value, size);
}

long sys_getsockopt(struct call *call)
{
    uint8_t value[256] = {0};
    socklen_t size;
    const struct socket_user user = user_of(call);
    if (GET(size, call->a[4]))
        return -EFAULT;
    size = size < sizeof value ? size : sizeof value;
    int error = socket_ops(call)->get_option(call->file, &user, (int)call->a[1], (int)call->a[2],
                                             value, &size);
    return error ? error : put_sized(call, call->a[3], call->a[4], value, size);
}

long sys_look_up(struct call *call)
{
    char name[256];
    struct in6_addr found[MAX_ADDRESSES];
    int count = copy_string(call->process, name, call->a[0], sizeof name);
    if (!count)
        count =
            network_look_up(&call->process->runtime->network, &call->thread->waiter, name, found);
    if (count < 0)
        return count;
    count = (uint64_t)count < call->a[2] ? count : (int)call->a[2];
    return copy_out(call->process, call->a[1], found, (size_t)count * sizeof *found) ? -EFAULT
                                                                                     : count;
}
