/* The socket options that are served. */
#include "base/log.h"
#include "base/time.h"
#include "net/host_socket.h"

#include <netinet/tcp.h>
#include <string.h>

/* None holds a pointer, needs a privilege, or changes where a socket reaches or whom it blocks. */
static const int socket_options[] = {
    SO_ACCEPTCONN, SO_BROADCAST, SO_DOMAIN,    SO_ERROR,     SO_KEEPALIVE,
    SO_LINGER,     SO_OOBINLINE, SO_PROTOCOL,  SO_RCVBUF,    SO_RCVLOWAT,
    SO_RCVTIMEO,   SO_REUSEADDR, SO_REUSEPORT, SO_SNDBUF,    SO_SNDLOWAT,
    SO_SNDTIMEO,   SO_TIMESTAMP, SO_TYPE,      SO_TIMESTAMPNS, 0,
};
static const int tcp_options[] = {
    TCP_CORK,    TCP_DEFER_ACCEPT, TCP_FASTOPEN, TCP_INFO,         TCP_KEEPCNT,      TCP_KEEPIDLE,
    TCP_KEEPINTVL, TCP_LINGER2,    TCP_MAXSEG,   TCP_NODELAY,      TCP_NOTSENT_LOWAT,
    TCP_QUICKACK, TCP_SYNCNT,      TCP_USER_TIMEOUT, TCP_WINDOW_CLAMP, 0,
};
static const int ip_options[] = {
    IP_BIND_ADDRESS_NO_PORT, IP_MTU, IP_MTU_DISCOVER, IP_PKTINFO, IP_RECVTOS, IP_RECVTTL, IP_TOS,
    IP_TTL, 0,
};
static const int ipv6_options[] = {
    IPV6_DONTFRAG,   IPV6_MTU,    IPV6_MTU_DISCOVER, IPV6_RECVHOPLIMIT, IPV6_RECVPKTINFO,
    IPV6_RECVTCLASS, IPV6_TCLASS, IPV6_UNICAST_HOPS, IPV6_V6ONLY,       0,
};

static bool is_served(int level, int name)
{
    const int *names = level == SOL_SOCKET     ? socket_options
                       : level == IPPROTO_TCP  ? tcp_options
                       : level == IPPROTO_IP   ? ip_options
                       : level == IPPROTO_IPV6 ? ipv6_options
                                               : NULL;
    for (; names && *names; names++)
        if (*names == name)
            return true;
    explain("socket option %d of level %d is not served, and no option allows it", name, level);
    return false;
}

/* Nothing could interrupt a close that lingers, so the host sends the rest in the background. */
static int set_linger(struct host_socket *socket, const void *value, socklen_t size)
{
    struct linger given;
    if (size < sizeof given)
        return -EINVAL;
    memcpy(&given, value, sizeof given);
    const struct linger resets = {given.l_onoff && !given.l_linger, 0};
    socket->linger = given.l_onoff ? given.l_linger : 0;
    return platform_socket_set_option(socket->host.handle, SOL_SOCKET, SO_LINGER, &resets,
                                      sizeof resets);
}

int host_socket_set_option(struct file *file, int level, int name, const void *value,
                           socklen_t size)
{
    struct host_socket *socket = (struct host_socket *)file;
    struct timeval time;
    if (!is_served(level, name))
        return -ENOPROTOOPT;
    if (level == SOL_SOCKET && name == SO_LINGER)
        return set_linger(socket, value, size);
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

int host_socket_get_option(struct file *file, const struct socket_user *user UNUSED, int level,
                           int name, void *value, socklen_t *size)
{
    if (!is_served(level, name))
        return -ENOPROTOOPT;
    const struct linger linger = {true, ((struct host_socket *)file)->linger};
    int error = platform_socket_get_option(host_file_handle(file), level, name, value, size);
    if (!error && level == SOL_SOCKET && name == SO_LINGER && linger.l_linger)
        memcpy(value, &linger, *size < sizeof linger ? *size : sizeof linger);
    return error;
}
