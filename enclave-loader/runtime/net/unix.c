/*
 * Unix sockets. Their names live in the runtime, so none of the host's sockets can be reached.
 *
 * A new socket is one end of a host socket pair. To connect is to send the other end down the
 * listener's own pair, and to accept is to receive it. So the host keeps the queue, and a listener
 * polls as readable when a connection waits.
 */
#include "net/host_socket.h"

#include <stdlib.h>
#include <string.h>

struct unix_socket {
    struct host_socket socket;
    int type;
    int peer; /* the other end, while it is unconnected */
    _Atomic bool listening;
    char *name; /* these three once it is bound */
    size_t name_size;
    struct unix_socket *next;
};

struct name {
    const char *bytes;
    size_t size;
};

static const struct file_ops unix_ops;

/* The second charge is for the peer. */
static int wrap(struct file **file, struct network *network, struct quota *quota, bool nonblocking,
                int handle)
{
    if (handle >= 0 && !quota_charge(quota, HOST_FILES, 1)) {
        platform_file_close(handle);
        return -ENFILE;
    }
    int error = host_socket_new(file, &unix_ops, sizeof(struct unix_socket), network, quota,
                                nonblocking, handle);
    if (error && handle >= 0)
        quota_refund(quota, HOST_FILES, 1);
    return error;
}

static void unix_close(struct file *file)
{
    struct unix_socket *local = (struct unix_socket *)file;
    struct network *network = local->socket.network;
    if (local->socket.bound) {
        mutex_lock(&network->mutex);
        struct unix_socket **link = &network->unix_names;
        while (*link != local)
            link = &(*link)->next;
        *link = local->next;
        mutex_unlock(&network->mutex);
    }
    if (local->socket.unconnected)
        platform_file_close(local->peer);
    free(local->name);
    quota_refund(file->quota, HOST_FILES, 1);
    host_file_close(file);
}

/* A path with its end, or an abstract name as it is. The size is 0 for anything else. */
static struct name name_of(const struct address *address)
{
    const size_t start = offsetof(struct sockaddr_un, sun_path);
    if (address->size <= start || address->size > sizeof address->local ||
        address->any.sa_family != AF_UNIX)
        return (struct name){NULL, 0};
    if (address->path)
        return (struct name){address->path, strlen(address->path) + 1};
    return (struct name){address->local.sun_path, address->size - start};
}

static struct unix_socket *find_locked(const struct network *network, struct name name)
{
    struct unix_socket *local = network->unix_names;
    while (local && (local->name_size != name.size || memcmp(local->name, name.bytes, name.size)))
        local = local->next;
    return local;
}

static int unix_bind(struct file *file, const struct address *address)
{
    struct unix_socket *local = (struct unix_socket *)file;
    struct network *network = local->socket.network;
    const struct name name = name_of(address);
    int error = 0;
    mutex_lock(&network->mutex);
    if (!name.size || local->socket.bound || !local->socket.unconnected) {
        error = -EINVAL;
    } else if (find_locked(network, name)) {
        error = -EADDRINUSE;
    } else if (!(local->name = malloc(name.size))) {
        error = -ENOMEM;
    } else {
        memcpy(local->name, name.bytes, local->name_size = name.size);
        local->next = network->unix_names;
        network->unix_names = local;
        local->socket.bound = true;
    }
    mutex_unlock(&network->mutex);
    return error;
}

static int unix_listen(struct file *file, int backlog UNUSED)
{
    struct unix_socket *local = (struct unix_socket *)file;
    mutex_lock(&local->socket.network->mutex);
    bool may = local->listening = local->socket.bound && local->socket.unconnected;
    mutex_unlock(&local->socket.network->mutex);
    return may ? 0 : -EINVAL;
}

static int connect_locked(struct unix_socket *local, struct name name)
{
    const struct unix_socket *listener = find_locked(local->socket.network, name);
    if (!local->socket.unconnected || local->listening)
        return local->listening ? -EINVAL : -EISCONN;
    if (!listener || !listener->listening)
        return listener || !name.bytes[0] ? -ECONNREFUSED : -ENOENT;
    if (listener->type != local->type)
        return -EPROTOTYPE;
    int error = platform_socket_send_handle(listener->peer, local->peer);
    if (error)
        return error == -EAGAIN ? error : -ECONNREFUSED;
    platform_file_close(local->peer);
    local->socket.unconnected = false;
    return 0;
}

static int unix_connect(struct file *file, struct waiter *waiter UNUSED,
                        const struct address *address)
{
    struct unix_socket *local = (struct unix_socket *)file;
    const struct name name = name_of(address);
    mutex_lock(&local->socket.network->mutex);
    int error = name.size ? connect_locked(local, name) : -EINVAL;
    mutex_unlock(&local->socket.network->mutex);
    return error;
}

static int unix_accept(struct file *file, struct waiter *waiter, struct quota *quota,
                       bool nonblocking, struct file **accepted, struct address *peer)
{
    const struct unix_socket *listener = (struct unix_socket *)file;
    int error = listener->listening ? host_socket_await(file, waiter, POLLIN) : -EINVAL;
    if (error)
        return error;
    if (!quota_has_room(quota, HOST_FILES, 2)) /* what wrap() charges */
        return -ENFILE;
    int handle = host_file_handle(file), made = platform_socket_receive_handle(waiter->cpu, handle);
    if (made < 0)
        return (int)host_call_result(handle, POLLIN, waiter, made);
    platform_file_set_flag(made, O_NONBLOCK, nonblocking);
    peer->any.sa_family = AF_UNIX;
    peer->size = sizeof peer->any.sa_family;
    return wrap(accepted, listener->socket.network, quota, nonblocking, made);
}

static int unix_name(struct file *file, bool of_peer, struct address *address)
{
    const struct unix_socket *local = (struct unix_socket *)file;
    int error = host_socket_name(file, of_peer, address);
    if (!error && !of_peer && local->socket.bound) {
        size_t room = sizeof address->local.sun_path;
        size_t size = local->name_size < room ? local->name_size : room;
        memcpy(address->local.sun_path, local->name, size);
        address->size = (socklen_t)(offsetof(struct sockaddr_un, sun_path) + size);
    }
    return error;
}

/* To the host, a listener is one end of a connected pair. */
static int unix_get_option(struct file *file, int level, int name, void *value, socklen_t *size)
{
    int error = host_socket_get_option(file, level, name, value, size);
    if (!error && level == SOL_SOCKET && name == SO_ACCEPTCONN && *size)
        *(uint8_t *)value = ((struct unix_socket *)file)->listening;
    return error;
}

static const struct socket_ops unix_socket_ops = {
    HOST_SOCKET_OPS,         .bind = unix_bind,     .listen = unix_listen,
    .connect = unix_connect, .accept = unix_accept, .name = unix_name,
    .get_option = unix_get_option,
};

static const struct file_ops unix_ops = {HOST_SOCKET_FILE_OPS, .socket = &unix_socket_ops,
                                         .close = unix_close};

/* Wraps the first end of a new pair, and returns the second. */
static int new_pair(struct file **file, struct network *network, struct socket_kind kind,
                    struct quota *quota)
{
    int ends[2];
    if (kind.type != SOCK_STREAM && kind.type != SOCK_SEQPACKET && kind.type != SOCK_DGRAM)
        return -ESOCKTNOSUPPORT;
    int error = platform_socket_pair(kind.type | (kind.nonblocking ? SOCK_NONBLOCK : 0), ends);
    if (!error && (error = wrap(file, network, quota, kind.nonblocking, ends[0])))
        platform_file_close(ends[1]);
    return error ? error : ends[1];
}

int unix_pair(struct file *files[2], struct network *network, struct socket_kind kind,
              struct quota *quota)
{
    int second = new_pair(&files[0], network, kind, quota);
    if (second < 0)
        return second;
    int error = wrap(&files[1], network, quota, kind.nonblocking, second);
    if (error)
        file_put(files[0]);
    return error;
}

int unix_new(struct file **file, struct network *network, struct socket_kind kind,
             struct quota *quota)
{
    int peer = kind.type == SOCK_DGRAM ? -ESOCKTNOSUPPORT : new_pair(file, network, kind, quota);
    if (peer < 0)
        return peer;
    struct unix_socket *local = (struct unix_socket *)*file;
    local->socket.unconnected = true;
    local->peer = peer;
    local->type = kind.type;
    return 0;
}
