/* Sending and receiving. A message carries its parcel's mark, so the host keeps the order. */
#include "net/unix/unix.h"
#include "platform/network.h"

/* Gives NULL and 0 if there is nothing to put in one. */
static int pack(const struct message *message, bool names_sender, struct parcel **parcel)
{
    *parcel = NULL;
    if (!message->file_count && !names_sender)
        return 0;
    *parcel = parcel_new(message->quota, message->files, message->file_count);
    return *parcel ? 0 : message->file_count ? -ETOOMANYREFS : -ENOBUFS;
}

static long send_to_peer(struct unix_socket *local, struct message *message)
{
    struct file *file = &local->socket.host.file;
    struct parcel *parcel;
    uint64_t mark = 0;
    if (!message->file_count)
        return host_socket_send(file, message, NULL);
    if (local->socket.unconnected) /* or it might get its peer between the next two steps */
        return -ENOTCONN;
    network_collect(local->socket.network);
    long result = pack(message, false, &parcel);
    if (result)
        return result;
    unix_lock(local);
    if (local->peer) { /* if not, the host gives the error */
        parcel_post_locked(local->peer, parcel);
        mark = parcel->mark;
        parcel = NULL;
    }
    unix_unlock(local);
    result = host_socket_send(file, message, &mark);
    if (mark && (result < 0 || (!result && local->type == SOCK_STREAM))) {
        unix_lock(local);
        parcel = local->peer ? parcel_take_locked(local->peer, mark) : NULL;
        unix_unlock(local);
    }
    parcels_free(parcel);
    return result;
}

static int find_target_locked(struct unix_socket *local, const struct address *address,
                              struct unix_socket **to)
{
    if (address)
        return unix_find_locked(local, address, to);
    if (!local->target)
        return -ENOTCONN;
    if (!(*to = unix_find_serial_locked(local->socket.network, local->target)))
        local->target = 0;
    return *to ? 0 : -ECONNREFUSED;
}

/* Takes over the parcel if it succeeds. It never sleeps. */
static long deliver_locked(struct unix_socket *local, const struct message *message,
                           struct parcel *parcel)
{
    struct unix_socket *to;
    long result = find_target_locked(local, message->address, &to);
    if (result)
        return result;
    if (to->target && to->target != local->serial)
        return -EPERM;
    if (parcel) {
        parcel->from = local->name;
        parcel_post_locked(to, parcel);
    }
    const struct msghdr header = {.msg_iov = message->io.vectors,
                                  .msg_iovlen = (size_t)message->io.count};
    result = platform_socket_send_marked(NULL, to->spare, header, MSG_DONTWAIT,
                                         parcel ? parcel->mark : 0);
    if (result < 0 && parcel)
        parcel_take_locked(to, parcel->mark);
    return result;
}

static long send_by_name(struct unix_socket *local, const struct message *message)
{
    struct network *network = local->socket.network;
    struct parcel *parcel;
    if (message->file_count)
        network_collect(network);
    long result = pack(message, local->socket.bound, &parcel);
    while (!result) {
        uint32_t sequence = network->room.sequence;
        unix_lock(local);
        result = local->shut ? -EPIPE : deliver_locked(local, message, parcel);
        unix_unlock(local);
        if (result >= 0)
            return result;
        if (result == -EAGAIN && !(message->flags & MSG_DONTWAIT))
            result = unix_await_room(local, message->io.waiter, sequence);
    }
    parcels_free(parcel);
    return result;
}

/* A datagram socket's spare never changes. */
static bool goes_by_name(const struct unix_socket *local)
{
    return local->type == SOCK_DGRAM && local->spare >= 0;
}

long unix_send(struct file *file, struct message *message)
{
    struct unix_socket *local = unix_of(file);
    if (message->control_size || (message->flags & ~MESSAGE_FLAGS))
        return -EOPNOTSUPP;
    if (goes_by_name(local) || (local->type == SOCK_DGRAM && message->address))
        return send_by_name(local, message);
    if (message->address && local->type == SOCK_STREAM)
        return local->socket.unconnected ? -EOPNOTSUPP : -EISCONN;
    message->address = NULL;
    return send_to_peer(local, message);
}

/* Gives the message its files and its sender. */
static void unpack(struct unix_socket *local, struct message *message, uint64_t mark, bool peeks)
{
    unix_lock(local);
    struct parcel *parcel = !mark   ? NULL
                            : peeks ? parcel_find_locked(local, mark)
                                    : parcel_take_locked(local, mark);
    const struct unix_name *from = !goes_by_name(local) ? &local->peer_name
                                   : parcel             ? &parcel->from
                                                        : NULL;
    if (message->address && from && from->size)
        unix_name_to_address(from, message->address);
    for (int i = 0; parcel && message->files && i < parcel->count; i++)
        message->files[message->file_count++] = file_hold(parcel->files[i]);
    if (parcel && parcel->count && !message->files)
        message->flags |= MSG_CTRUNC;
    unix_unlock(local);
    if (!peeks)
        parcels_free(parcel);
}

long unix_receive(struct file *file, struct message *message)
{
    struct unix_socket *local = unix_of(file);
    struct message bytes = {.io = message->io, .flags = message->flags};
    uint64_t mark = 0;
    long result = host_socket_receive(file, &bytes, &mark);
    if (result < 0)
        return result;
    bool peeks = message->flags & MSG_PEEK;
    message->flags = bytes.flags;
    message->control_size = 0;
    if (message->address)
        message->address->size = 0;
    if (mark || message->address)
        unpack(local, message, mark, peeks);
    if (goes_by_name(local))
        event_notify(&local->socket.network->room);
    return result;
}
