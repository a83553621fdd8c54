/*
 * Unix sockets. Their names live in the runtime, so none of the host's sockets can be reached.
 *
 * A new socket is one end of a host socket pair. To connect is to send the other end down the
 * listener's own pair, and to accept is to receive it. So the host keeps the queue, and a listener
 * polls as readable when a connection waits.
 */
#include "syscalls/calls.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

static int new_pair(int type, int ends[2])
{
    int kind = type & ~(SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (kind != SOCK_STREAM && kind != SOCK_SEQPACKET && kind != SOCK_DGRAM)
        return -ESOCKTNOSUPPORT;
    return (int)host(socketpair(AF_UNIX, type | SOCK_CLOEXEC, 0, ends));
}

long sys_socketpair(struct call *call)
{
    int type = (int)call->a[1], ends[2];
    int error = (int)call->a[0] == AF_UNIX ? new_pair(type, ends) : -EAFNOSUPPORT;
    if (error)
        return error;
    struct file *files[2];
    for (int i = 0; i < 2; i++)
        if ((files[i] = file_new(call->process, FILE_UNIX, ends[i])))
            files[i]->connected = true;
    return add_pair(call, files, call->a[3], type & SOCK_CLOEXEC);
}

long unix_socket_new(const struct call *call, int type)
{
    int kind = type & ~(SOCK_NONBLOCK | SOCK_CLOEXEC), ends[2];
    int error = kind == SOCK_DGRAM ? -ESOCKTNOSUPPORT : new_pair(type, ends);
    if (error)
        return error;
    struct file *file = file_new(call->process, FILE_UNIX, ends[0]);
    if (!file) {
        close(ends[1]);
        return -ENFILE;
    }
    file->peer = ends[1];
    file->socket_type = kind;
    return descriptor_add(call->process, file, 0, type & SOCK_CLOEXEC);
}

void unix_socket_close(struct file *file)
{
    if (file->bound) {
        runtime_lock(file->runtime);
        struct file **link = &file->runtime->unix_names;
        while (*link != file)
            link = &(*link)->next_name;
        *link = file->next_name;
        runtime_unlock(file->runtime);
    }
    if (file->peer >= 0)
        close(file->peer);
}

/* An abstract name as it is; a path made canonical if it can be. Returns the size or an error. */
static long read_name(const struct call *call, const struct sockaddr_un *address, size_t size,
                      char name[PATH_MAX])
{
    if (size <= sizeof address->sun_family || size > sizeof *address ||
        address->sun_family != AF_UNIX)
        return -EINVAL;
    size -= sizeof address->sun_family;
    memcpy(name, address->sun_path, size);
    name[size] = 0;
    if (!name[0])
        return (long)size;
    struct place place;
    if (!place_find(&place, call->process, AT_FDCWD, name, true)) {
        strcpy(name, place.path);
        place_release(&place);
    }
    return (long)strlen(name) + 1;
}

static struct file *find_locked(const occlum_runtime *runtime, const char *name, size_t size)
{
    struct file *file = runtime->unix_names;
    while (file && (file->path_size != size || memcmp(file->path, name, size)))
        file = file->next_name;
    return file;
}

long unix_bind(const struct call *call, const struct sockaddr_un *address, size_t address_size)
{
    struct file *file = call->file;
    char name[PATH_MAX];
    long size = read_name(call, address, address_size, name), result = 0;
    if (size < 0)
        return size;
    runtime_lock(file->runtime);
    if (file->bound || file->connected) {
        result = -EINVAL;
    } else if (find_locked(file->runtime, name, (size_t)size)) {
        result = -EADDRINUSE;
    } else if (!(file->path = malloc((size_t)size))) {
        result = -ENOMEM;
    } else {
        memcpy(file->path, name, file->path_size = (size_t)size);
        file->next_name = file->runtime->unix_names;
        file->runtime->unix_names = file;
        file->bound = true;
    }
    runtime_unlock(file->runtime);
    return result;
}

/* A message of one byte and one descriptor. */
struct parcel {
    struct msghdr message;
    struct iovec vector;
    char byte;
    alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))];
};

static struct cmsghdr *parcel_init(struct parcel *parcel)
{
    *parcel = (struct parcel){.vector = {&parcel->byte, 1},
                              .message = {.msg_iov = &parcel->vector,
                                          .msg_iovlen = 1,
                                          .msg_control = parcel->control,
                                          .msg_controllen = sizeof parcel->control}};
    return CMSG_FIRSTHDR(&parcel->message);
}

static long connect_locked(struct file *file, const char *name, size_t size)
{
    const struct file *listener = find_locked(file->runtime, name, size);
    if (file->connected || file->listening)
        return file->connected ? -EISCONN : -EINVAL;
    if (!listener || !listener->listening || listener->connected)
        return listener || !name[0] ? -ECONNREFUSED : -ENOENT;
    if (listener->socket_type != file->socket_type)
        return -EPROTOTYPE;

    struct parcel parcel;
    struct cmsghdr *header = parcel_init(&parcel);
    *header = (struct cmsghdr){CMSG_LEN(sizeof(int)), SOL_SOCKET, SCM_RIGHTS};
    memcpy(CMSG_DATA(header), &file->peer, sizeof(int));
    if (sendmsg(listener->peer, &parcel.message, MSG_DONTWAIT | MSG_NOSIGNAL) < 0)
        return errno == EAGAIN ? -EAGAIN : -ECONNREFUSED;
    close(file->peer);
    file->peer = -1;
    file->connected = true;
    return 0;
}

long unix_connect(const struct call *call, const struct sockaddr_un *address, size_t address_size)
{
    char name[PATH_MAX];
    long result = read_name(call, address, address_size, name);
    if (result < 0)
        return result;
    runtime_lock(call->process->runtime);
    result = connect_locked(call->file, name, (size_t)result);
    runtime_unlock(call->process->runtime);
    return result;
}

/* Returns a host descriptor. */
long unix_accept(const struct call *call, int flags)
{
    if (!call->file->listening || call->file->connected)
        return -EINVAL;
    struct parcel parcel;
    const struct cmsghdr *header = parcel_init(&parcel);
    long result =
        blocking(call, SYS_recvmsg, call->file->host, (long)&parcel.message, MSG_CMSG_CLOEXEC, 0);
    if (result < 0)
        return result;
    if (header->cmsg_len != CMSG_LEN(sizeof(int)) || header->cmsg_type != SCM_RIGHTS)
        return -ECONNABORTED;
    int accepted;
    memcpy(&accepted, CMSG_DATA(header), sizeof accepted);
    fcntl(accepted, F_SETFL, flags & SOCK_NONBLOCK ? O_NONBLOCK : 0);
    return accepted;
}
