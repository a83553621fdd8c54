/*
 * UDP sockets are the host's, and every datagram is given its checked destination.
 *
 * A socket that is bound under a grant to listen is open: it hears anybody, and may answer them.
 * Any other is inner. It shares its port with nobody, and hears only the addresses that it may send
 * to and the runtime's own sockets. So a datagram for an inner socket cannot leave the runtime, and
 * a TCP grant of its address is enough. Without a grant to connect for UDP, inner sockets hold only
 * a few of the host's ports, and only on loopback, where no other machine can probe or fill them.
 */
#include "base/log.h"
#include "base/time.h"
#include "net/host_socket.h"
#include "net/ip/grants.h"
#include "net/ip/senders.h"

enum { MAX_KEPT_INSIDE = 1024 };

struct udp_socket {
    struct host_socket socket;
    int family;
    _Atomic bool open;
    struct senders senders; /* of an inner socket, only the runtime's own */
    struct mutex receiving; /* held from looking at a datagram until taking it */

    /* Under the network's mutex. */
    bool inner, both_families, exclusive;
    struct udp_socket *next_inner;
    struct endpoint name, peer; /* a port of 0 is none */
};

static struct udp_socket *udp_of(struct file *file)
{
    return (struct udp_socket *)file;
}

static void lock(const struct udp_socket *udp)
{
    mutex_lock(&udp->socket.network->udp_mutex);
}

static void unlock(const struct udp_socket *udp)
{
    mutex_unlock(&udp->socket.network->udp_mutex);
}

/* ---- Binding --------------------------------------------------------------------------------- */

/* The host may change the name whenever the socket is bound, connected or disconnected. */
static void learn_name_locked(struct udp_socket *udp)
{
    struct address address = {.storage = {0}};
    int only = 1;
    if (host_socket_name(&udp->socket.host.file, false, &address) ||
        endpoint_from(&udp->name, &address))
        udp->name.port = 0;
    if (udp->family == AF_INET6)
        platform_socket_get_option(udp->socket.host.handle, IPPROTO_IPV6, IPV6_V6ONLY, &only,
                                   &(socklen_t){sizeof only});
    udp->both_families = !only;
}

static bool is_kept_inside(const struct network *network)
{
    return !grants_any(network, UDP_CONNECT);
}

static int bind_locked(struct udp_socket *udp, const struct address *address, bool open)
{
    struct network *network = udp->socket.network;
    const int handle = udp->socket.host.handle, off = 0;
    const bool becomes_inner = !open && !udp->inner;
    if (udp->name.port || udp->open || (open && udp->inner))
        return -EINVAL;
    if (becomes_inner && network->inner_count >= MAX_KEPT_INSIDE && is_kept_inside(network))
        return -EADDRINUSE;
    const bool exclusive = !open || !address->v4.sin_port; /* or the host may pick a used port */
    if (exclusive) {
        platform_socket_set_option(handle, SOL_SOCKET, SO_REUSEADDR, &off, sizeof off);
        platform_socket_set_option(handle, SOL_SOCKET, SO_REUSEPORT, &off, sizeof off);
        platform_socket_set_option(handle, IPPROTO_IP, IP_BIND_ADDRESS_NO_PORT, &off, sizeof off);
    }
    int error = platform_socket_bind(handle, address, address->size);
    if (error)
        return error;
    learn_name_locked(udp);
    udp->open = open;
    udp->exclusive |= exclusive;
    if (becomes_inner) {
        udp->inner = true;
        udp->next_inner = network->inner_sockets;
        network->inner_sockets = udp;
        network->inner_count++;
    }
    return 0;
}

/* Does what the host would do unseen at the first send, which must have been allowed. */
static int bind_any_port_locked(struct udp_socket *udp, struct endpoint to)
{
    if (udp->name.port || udp->open)
        return 0;
    struct endpoint name = {.ip = udp->name.ip};
    if (ip_is_any(name.ip) && is_kept_inside(udp->socket.network))
        name.ip = ip_loopback(udp->family == AF_INET || ip_is_v4(to.ip));
    const struct address address = endpoint_address(name, udp->family);
    int error = bind_locked(udp, &address, false);
    return error == -EADDRINUSE ? -EAGAIN : error;
}

static bool may_bind_inner(const struct network *network, struct endpoint name)
{
    if (!name.port)
        return ip_is_loopback(name.ip) || (ip_is_any(name.ip) && !is_kept_inside(network));
    return ip_is_loopback(name.ip) && grants_cover(network, TCP_LISTEN, name) &&
           grants_cover(network, TCP_CONNECT, name);
}

static int udp_bind(struct file *file, const struct socket_user *user, const struct address *wanted)
{
    struct udp_socket *udp = udp_of(file);
    struct endpoint name;
    int error = endpoint_from(&name, wanted);
    if (error)
        return error;
    error = grants_check(udp->socket.network, user->waiter, UDP_LISTEN, name);
    bool open = !error;
    if (error && (error != -EACCES || !may_bind_inner(udp->socket.network, name)))
        return error;
    if (open && !senders_reserve(&udp->senders, file->quota))
        return -ENOMEM;
    const struct address address = endpoint_address(name, wanted->any.sa_family);
    lock(udp);
    error = bind_locked(udp, &address, open);
    unlock(udp);
    return error;
}

/* ---- Sending --------------------------------------------------------------------------------- */

static bool holds_locked(const struct udp_socket *udp, struct endpoint at)
{
    if (!at.port || udp->name.port != at.port)
        return false;
    if (!ip_is_any(udp->name.ip))
        return ip_equal(udp->name.ip, at.ip);
    return ip_is_v4(udp->name.ip) == ip_is_v4(at.ip) || (udp->both_families && ip_is_v4(at.ip));
}

/* The inner socket at that address, if this one may write to it. */
static struct udp_socket *inner_target_locked(struct udp_socket *udp, struct endpoint to)
{
    const struct network *network = udp->socket.network;
    struct udp_socket *target = ip_is_loopback(to.ip) ? network->inner_sockets : NULL;
    while (target && !holds_locked(target, to))
        target = target->next_inner;
    bool may = target && (senders_have(&udp->senders, to) ||
                          grants_cover(network, TCP_CONNECT, to) ||
                          grants_cover(network, UDP_CONNECT, to));
    return may ? target : NULL;
}

/* The lock keeps the target at its port until the host has delivered the datagram. */
static long send_inward_locked(struct udp_socket *udp, struct udp_socket *target,
                               struct endpoint to, struct message *message)
{
    int error = message->flags & MSG_MORE ? -EOPNOTSUPP : bind_any_port_locked(udp, to);
    if (error)
        return error;
    struct endpoint from = udp->name;
    if (ip_is_any(from.ip))
        from.ip = ip_loopback(ip_is_v4(to.ip));
    if (!senders_reserve(&target->senders, target->socket.host.file.quota))
        return -ENOBUFS;
    senders_add(&target->senders, from);
    message->flags |= MSG_DONTWAIT;
    return host_socket_send(&udp->socket.host.file, message, NULL);
}

static int check_outward(struct udp_socket *udp, struct waiter *waiter, struct endpoint to)
{
    if (udp->open && senders_have(&udp->senders, to))
        return 0;
    return grants_check(udp->socket.network, waiter, UDP_CONNECT, to);
}

/* A server at all addresses may say which one it answers from, but not choose the way out. */
static int check_control(const struct udp_socket *udp, const struct message *message, bool at_all)
{
    struct cmsghdr *header = message->control;
    if (!message->control_size)
        return 0;
    if (!udp->open || !at_all || CMSG_ALIGN(header->cmsg_len) < message->control_size)
        return -EOPNOTSUPP;
    if (header->cmsg_level == IPPROTO_IP && header->cmsg_type == IP_PKTINFO &&
        header->cmsg_len == CMSG_LEN(sizeof(struct in_pktinfo)))
        ((struct in_pktinfo *)CMSG_DATA(header))->ipi_ifindex = 0;
    else if (header->cmsg_level == IPPROTO_IPV6 && header->cmsg_type == IPV6_PKTINFO &&
             header->cmsg_len == CMSG_LEN(sizeof(struct in6_pktinfo)))
        ((struct in6_pktinfo *)CMSG_DATA(header))->ipi6_ifindex = 0;
    else
        return -EOPNOTSUPP;
    return 0;
}

static int destination_locked(const struct udp_socket *udp, const struct address *wanted,
                              struct endpoint *to)
{
    if (wanted)
        return endpoint_from(to, wanted);
    *to = udp->peer;
    return to->port ? 0 : -EDESTADDRREQ;
}

static long udp_send(struct file *file, struct message *given)
{
    struct udp_socket *udp = udp_of(file), *target = NULL;
    struct message message = *given;
    struct address address;
    struct endpoint to;
    lock(udp);
    long result = given->file_count ? -EOPNOTSUPP : destination_locked(udp, given->address, &to);
    if (!result && !(result = check_control(udp, given, ip_is_any(udp->name.ip)))) {
        address =
            endpoint_address(to, given->address ? given->address->any.sa_family : udp->family);
        message.address = &address;
        if ((target = inner_target_locked(udp, to)))
            result = send_inward_locked(udp, target, to, &message);
    }
    unlock(udp);
    if (result || target || (result = check_outward(udp, message.io.waiter, to)))
        return result;
    lock(udp);
    result = bind_any_port_locked(udp, to);
    unlock(udp);
    return result ? result : host_socket_send(file, &message, NULL);
}

static int connect_locked(struct udp_socket *udp, const struct address *address, struct endpoint to)
{
    int error = platform_socket_connect(NULL, udp->socket.host.handle, address, address->size);
    if (!error)
        udp->peer = to;
    learn_name_locked(udp);
    return error;
}

static int udp_connect(struct file *file, const struct socket_user *user,
                       const struct address *wanted)
{
    struct udp_socket *udp = udp_of(file);
    struct address address = {.storage = {AF_UNSPEC}, .size = sizeof address.any};
    struct endpoint to = {.port = 0};
    bool disconnects = wanted->size >= sizeof(sa_family_t) && wanted->any.sa_family == AF_UNSPEC;
    int error = disconnects ? 0 : endpoint_from(&to, wanted);
    if (!error && !disconnects) {
        address = endpoint_address(to, wanted->any.sa_family);
        lock(udp);
        bool inward = inner_target_locked(udp, to);
        unlock(udp);
        error = inward ? 0 : check_outward(udp, user->waiter, to);
    }
    if (error)
        return error;
    lock(udp);
    if (disconnects || !(error = bind_any_port_locked(udp, to)))
        error = connect_locked(udp, &address, to);
    unlock(udp);
    return error;
}

/* ---- Receiving ------------------------------------------------------------------------------- */

static bool hears(struct udp_socket *udp, struct endpoint from)
{
    return senders_have(&udp->senders, from) ||
           grants_cover(udp->socket.network, UDP_CONNECT, from);
}

/* Takes the first datagram. If it is not for the program, it is dropped unread, for -EPERM. */
static long take_first(struct udp_socket *udp, struct message *message)
{
    struct file *file = &udp->socket.host.file;
    struct address address = {.storage = {0}};
    struct message look = {
        .io.waiter = message->io.waiter, .flags = MSG_PEEK | MSG_DONTWAIT, .address = &address};
    struct endpoint from;
    mutex_lock(&udp->receiving);
    long result = host_socket_receive(file, &look, NULL);
    if (result >= 0 && udp->open) { /* it has just been bound */
        result = -EPERM;
    } else if (result >= 0 && !endpoint_from(&from, &address) && hears(udp, from)) {
        int flags = message->flags;
        message->flags |= MSG_DONTWAIT;
        if ((result = host_socket_receive(file, message, NULL)) < 0)
            message->flags = flags;
    } else if (result >= 0) {
        look.flags = MSG_DONTWAIT;
        host_socket_receive(file, &look, NULL);
        result = -EPERM;
    }
    mutex_unlock(&udp->receiving);
    return result;
}

static long receive_open(struct udp_socket *udp, struct message *message)
{
    struct address address, *wanted = message->address;
    struct endpoint from;
    message->address = wanted ? wanted : &address;
    long result = host_socket_receive(&udp->socket.host.file, message, NULL);
    if (result >= 0 && !endpoint_from(&from, message->address) && !ip_is_any(from.ip))
        senders_add(&udp->senders, from);
    message->address = wanted;
    return result;
}

static long udp_receive(struct file *file, struct message *message)
{
    struct udp_socket *udp = udp_of(file);
    struct waiter *waiter = message->io.waiter;
    if (message->flags & ~MESSAGE_FLAGS)
        return -EOPNOTSUPP;
    for (int shut = 0; !udp->open;) {
        long result = take_first(udp, message);
        if (result == -EPERM && waiter_interrupted(waiter)) {
            waiter->was_ready = true;
            return -EINTR;
        }
        if (result == -EPERM)
            continue;
        if (result != -EAGAIN || (message->flags & MSG_DONTWAIT) || (file->flags & O_NONBLOCK))
            return result;
        struct pollfd entry = {host_file_handle(file), POLLIN | POLLRDHUP, 0};
        int64_t left = time_left(host_socket_deadline(file, waiter, POLLIN));
        if ((result = left ? platform_poll(waiter->cpu, &entry, 1, left) : 0) <= 0)
            return result ? result : -EAGAIN;
        if ((entry.revents & POLLRDHUP) && shut++) { /* it was shut down, and is empty */
            *message = (struct message){.address = message->address};
            return 0;
        }
    }
    return receive_open(udp, message);
}

/* ---- The rest -------------------------------------------------------------------------------- */

static int udp_listen(struct file *file UNUSED, const struct socket_user *user UNUSED,
                      int backlog UNUSED)
{
    return -EOPNOTSUPP;
}

static int udp_accept(struct file *file UNUSED, const struct socket_user *user UNUSED,
                      bool nonblocking UNUSED, struct file **accepted UNUSED,
                      struct address *peer UNUSED)
{
    return -EOPNOTSUPP;
}

static int udp_set_option(struct file *file, int level, int name, const void *value, socklen_t size)
{
    struct udp_socket *udp = udp_of(file);
    bool shares = level == SOL_SOCKET && (name == SO_REUSEADDR || name == SO_REUSEPORT);
    lock(udp);
    int error =
        shares && udp->exclusive ? 0 : host_socket_set_option(file, level, name, value, size);
    unlock(udp);
    return error;
}

static void udp_close(struct file *file)
{
    struct udp_socket *udp = udp_of(file), **link = &udp->socket.network->inner_sockets;
    lock(udp);
    if (udp->inner) {
        while (*link != udp)
            link = &(*link)->next_inner;
        *link = udp->next_inner;
        udp->socket.network->inner_count--;
    }
    unlock(udp);
    senders_free(&udp->senders, file->quota);
    host_file_close(file);
}

static const struct socket_ops udp_socket_ops = {
    .bind = udp_bind,
    .listen = udp_listen,
    .connect = udp_connect,
    .accept = udp_accept,
    .shutdown = host_socket_shutdown,
    .name = host_socket_name,
    .set_option = udp_set_option,
    .get_option = host_socket_get_option,
    .send = udp_send,
    .receive = udp_receive,
};

static const struct file_ops udp_ops = {HOST_SOCKET_FILE_OPS, .read = socket_read,
                                        .write = socket_write, .socket = &udp_socket_ops,
                                        .close = udp_close};

int udp_new(struct file **file, struct network *network, struct socket_kind kind,
            const struct socket_user *user)
{
    if (kind.protocol && kind.protocol != IPPROTO_UDP)
        return -EACCES;
    if (!grants_any(network, UDP_CONNECT) && !grants_any(network, UDP_LISTEN) &&
        !(grants_any_loopback(network, TCP_CONNECT) && grants_any_loopback(network, TCP_LISTEN))) {
        explain("there is no UDP: allow an address with --connect HOST:PORT/udp or --listen "
                "HOST:PORT/udp");
        return -EACCES;
    }
    int type = SOCK_DGRAM | (kind.nonblocking ? SOCK_NONBLOCK : 0);
    int error = host_socket_new(file, &udp_ops, sizeof(struct udp_socket), network, user->quota,
                                kind.nonblocking,
                                platform_socket_new(kind.family, type, IPPROTO_UDP));
    if (!error)
        udp_of(*file)->family = kind.family;
    return error;
}
