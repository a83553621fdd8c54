/*
 * Making, connecting and closing Unix sockets. To connect is to make a socket of one's spare, and
 * post it to the listener with one byte, so that a listener polls as readable when one waits.
 */
#include "net/unix/unix.h"
#include "platform/network.h"

#include <string.h>

static const struct file_ops paired_ops, datagram_ops;

static const struct credentials nobody = {.ids = {0, (uid_t)-1, (gid_t)-1}};

static struct file *file_of(struct unix_socket *local)
{
    return &local->socket.host.file;
}

/* It has no handle yet. */
static struct unix_socket *make(const struct file_ops *ops, struct network *network,
                                struct socket_kind kind, struct quota *quota)
{
    struct unix_socket *local =
        file_new(ops, sizeof *local, quota, O_RDWR | (kind.nonblocking ? O_NONBLOCK : 0));
    if (local) {
        local->socket.network = network;
        local->socket.host.handle = local->spare = -1;
        local->type = kind.type;
        local->peer_credentials = nobody;
    }
    return local;
}

static void unix_close(struct file *file)
{
    struct unix_socket *local = unix_of(file);
    struct network *network = local->socket.network;
    struct parcel *parcels = NULL;
    if (local->socket.host.handle >= 0)
        host_file_close(file);
    unix_lock(local);
    if (local->socket.bound)
        unix_unbind_locked(local);
    if (local->peer)
        local->peer->peer = NULL;
    parcels_take_locked(local, &parcels);
    unix_unlock(local);
    if (local->socket.bound)
        event_notify(&network->room);
    if (local->node)
        file_put(local->node);
    if (local->spare >= 0) {
        platform_file_close(local->spare);
        quota_refund(file->quota, HOST_FILES, 1);
    }
    parcels_free(parcels);
    network_collect(network);
}

int unix_await_room(struct unix_socket *local, struct waiter *waiter, uint32_t sequence)
{
    if (file_of(local)->flags & O_NONBLOCK)
        return -EAGAIN;
    int error = event_wait_until(&local->socket.network->room, sequence, waiter, CLOCK_MONOTONIC,
                                 host_socket_deadline(file_of(local), waiter, POLLOUT));
    return error == -ETIMEDOUT ? -EAGAIN : error;
}

static int unix_listen(struct file *file, const struct socket_user *user, int backlog UNUSED)
{
    struct unix_socket *local = unix_of(file);
    if (local->type == SOCK_DGRAM)
        return -EOPNOTSUPP;
    unix_lock(local);
    bool may = local->listening = local->socket.bound && local->socket.unconnected;
    if (may)
        local->peer_credentials = user->credentials; /* which is what Linux shows of a listener */
    unix_unlock(local);
    return may ? 0 : -EINVAL;
}

/* The parcel holds the socket that the listener is to accept, and is taken over on success. */
static int connect_locked(struct unix_socket *local, const struct address *address,
                          struct parcel *parcel)
{
    struct unix_socket *listener, *far = unix_of(parcel->files[0]);
    if (!local->socket.unconnected || local->listening)
        return local->listening ? -EINVAL : -EISCONN;
    int error = unix_find_locked(local, address, &listener);
    if (error || !listener->listening)
        return error ? error : -ECONNREFUSED;
    struct msghdr knock = {.msg_iov = &(struct iovec){"!", 1}, .msg_iovlen = 1};
    if ((error = (int)platform_socket_send(NULL, listener->spare, &knock, MSG_DONTWAIT)) < 0)
        return error == -EAGAIN ? error : -ECONNREFUSED;
    far->socket.host.handle = local->spare;
    local->spare = -1;
    quota_refund(file_of(local)->quota, HOST_FILES, 1);
    far->peer = local;
    local->peer = far;
    far->peer_name = local->name;
    far->name = local->peer_name = listener->name;
    local->peer_credentials = listener->peer_credentials;
    local->socket.unconnected = false;
    parcel_post_locked(listener, parcel);
    return 0;
}

static int aim(struct unix_socket *local, const struct address *address)
{
    struct unix_socket *target = NULL;
    bool disconnects = address->size >= sizeof(sa_family_t) && address->any.sa_family == AF_UNSPEC;
    unix_lock(local);
    int error = local->spare < 0 ? -EISCONN
                : disconnects    ? 0
                                 : unix_find_locked(local, address, &target);
    if (!error && target && target->target && target->target != local->serial)
        error = -EPERM;
    if (!error) {
        local->target = target ? target->serial : 0;
        local->peer_name = target ? target->name : (struct unix_name){0};
    }
    unix_unlock(local);
    return error;
}

static int unix_connect(struct file *file, const struct socket_user *user,
                        const struct address *address)
{
    struct unix_socket *local = unix_of(file);
    struct network *network = local->socket.network;
    if (local->type == SOCK_DGRAM)
        return aim(local, address);
    struct unix_socket *far =
        make(&paired_ops, network, (struct socket_kind){.type = local->type}, user->quota);
    if (!far)
        return -ENFILE;
    far->peer_credentials = user->credentials;
    struct parcel *parcel = parcel_new(user->quota, &(struct file *){file_of(far)}, 1);
    file_put(file_of(far));
    int error = parcel ? 0 : -ENFILE;
    while (!error) {
        uint32_t sequence = network->room.sequence;
        unix_lock(local);
        error = connect_locked(local, address, parcel);
        unix_unlock(local);
        if (!error)
            return 0;
        if (error == -EAGAIN)
            error = unix_await_room(local, user->waiter, sequence);
    }
    parcels_free(parcel);
    return error;
}

/* For a file that only the caller holds. It stays with its maker if the new owner has no room. */
static void move_charge(struct file *file, struct quota *quota)
{
    if (!quota_charge(quota, HOST_FILES, 1))
        return;
    quota_refund(file->quota, HOST_FILES, 1);
    quota_put(file->quota);
    file->quota = quota_hold(quota);
}

static int unix_accept(struct file *file, const struct socket_user *user, bool nonblocking,
                       struct file **accepted, struct address *peer)
{
    struct unix_socket *listener = unix_of(file);
    if (!listener->listening)
        return listener->type == SOCK_DGRAM ? -EOPNOTSUPP : -EINVAL;
    int handle = host_file_handle(file), error = host_socket_await(file, user->waiter, POLLIN);
    if (error)
        return error;
    long knocks = platform_socket_read(user->waiter->cpu, handle, &(char){0}, 1);
    if (knocks <= 0)
        return knocks ? (int)host_call_result(handle, POLLIN, user->waiter, knocks) : -EINVAL;
    unix_lock(listener);
    struct parcel *parcel = parcel_take_locked(listener, 0);
    unix_unlock(listener);
    event_notify(&listener->socket.network->room);
    if (!parcel)
        return -ECONNABORTED;
    *accepted = file_hold(parcel->files[0]);
    parcels_free(parcel);
    move_charge(*accepted, user->quota);
    unix_name_to_address(&unix_of(*accepted)->peer_name, peer);
    (*accepted)->flags |= nonblocking ? O_NONBLOCK : 0;
    host_file_set_flag(*accepted, O_NONBLOCK, nonblocking);
    return 0;
}

static int unix_shutdown(struct file *file, int how)
{
    int error = host_socket_shutdown(file, how);
    if (!error && how != SHUT_RD)
        unix_of(file)->shut = true;
    if (!error && unix_of(file)->socket.bound)
        event_notify(&unix_of(file)->socket.network->room);
    return error;
}

static int unix_name(struct file *file, bool of_peer, struct address *address)
{
    const struct unix_socket *local = unix_of(file);
    unix_lock(local);
    bool has_peer = local->spare < 0 || local->target;
    unix_name_to_address(of_peer ? &local->peer_name : &local->name, address);
    unix_unlock(local);
    return of_peer && !has_peer ? -ENOTCONN : 0;
}

/* The host would give its own credentials, and takes a listener for one end of a pair. */
static int unix_get_option(struct file *file, const struct socket_user *user, int level, int name,
                           void *value, socklen_t *size)
{
    const struct unix_socket *local = unix_of(file);
    if (level == SOL_SOCKET && name == SO_PEERCRED) {
        unix_lock(local);
        struct credentials peer = local->peer_credentials;
        unix_unlock(local);
        if (peer.job != user->credentials.job)
            peer.ids.pid = 0;
        memcpy(value, &peer.ids, *size = *size < sizeof peer.ids ? *size : sizeof peer.ids);
        return 0;
    }
    int error = host_socket_get_option(file, user, level, name, value, size);
    if (!error && level == SOL_SOCKET && name == SO_ACCEPTCONN && *size)
        *(uint8_t *)value = local->listening;
    return error;
}

/* The host's control messages would take the room of a mark. */
static int unix_set_option(struct file *file, int level, int name, const void *value,
                           socklen_t size)
{
    if (level == SOL_SOCKET && (name == SO_TIMESTAMP || name == SO_TIMESTAMPNS))
        return -ENOPROTOOPT;
    return host_socket_set_option(file, level, name, value, size);
}

const struct socket_ops unix_socket_ops = {
    .takes_paths = true,
    .bind = unix_bind,
    .listen = unix_listen,
    .connect = unix_connect,
    .accept = unix_accept,
    .shutdown = unix_shutdown,
    .name = unix_name,
    .set_option = unix_set_option,
    .get_option = unix_get_option,
    .send = unix_send,
    .receive = unix_receive,
};

#define UNIX_FILE_OPS                                                                              \
    HOST_SOCKET_FILE_OPS, .read = socket_read, .socket = &unix_socket_ops, .close = unix_close

static const struct file_ops paired_ops = {UNIX_FILE_OPS, .write = host_socket_write,
                                           .write_from = host_socket_write_from};
static const struct file_ops datagram_ops = {UNIX_FILE_OPS, .write = socket_write};

static int host_pair(struct network *network, struct socket_kind kind, int ends[2])
{
    if (kind.protocol && kind.protocol != PF_UNIX)
        return -EPROTONOSUPPORT;
    if (kind.type != SOCK_STREAM && kind.type != SOCK_SEQPACKET && kind.type != SOCK_DGRAM)
        return -ESOCKTNOSUPPORT;
    network_collect(network);
    return platform_socket_pair(kind.type | (kind.nonblocking ? SOCK_NONBLOCK : 0), ends);
}

/* Takes over the handle, on failure too. */
static struct unix_socket *wrap(const struct file_ops *ops, struct network *network,
                                struct socket_kind kind, struct quota *quota, int handle)
{
    struct unix_socket *local = make(ops, network, kind, quota);
    if (!local) {
        platform_file_close(handle);
        return NULL;
    }
    local->socket.host.handle = handle;
    unix_lock(local);
    local->serial = ++network->last_serial;
    unix_unlock(local);
    return local;
}

int unix_pair(struct file *files[2], struct network *network, struct socket_kind kind,
              const struct socket_user *user)
{
    int ends[2], error = host_pair(network, kind, ends);
    if (error)
        return error;
    struct unix_socket *a = wrap(&paired_ops, network, kind, user->quota, ends[0]);
    struct unix_socket *b = wrap(&paired_ops, network, kind, user->quota, ends[1]);
    if (!a || !b) {
        if (a || b)
            file_put(file_of(a ? a : b));
        return -ENFILE;
    }
    a->peer_credentials = b->peer_credentials = user->credentials;
    files[0] = file_of(b->peer = a);
    files[1] = file_of(a->peer = b);
    return 0;
}

int unix_new(struct file **file, struct network *network, struct socket_kind kind,
             const struct socket_user *user)
{
    const bool datagrams = kind.type == SOCK_DGRAM;
    int ends[2], error = host_pair(network, kind, ends);
    if (error)
        return error;
    struct unix_socket *local =
        wrap(datagrams ? &datagram_ops : &paired_ops, network, kind, user->quota, ends[0]);
    if (!local || !quota_charge(user->quota, HOST_FILES, 1)) {
        if (local)
            file_put(file_of(local));
        platform_file_close(ends[1]);
        return -ENFILE;
    }
    local->spare = ends[1];
    local->socket.unconnected = !datagrams;
    *file = file_of(local);
    return 0;
}
