/*
 * Sockets. TCP ones are the host's, and only bind and connect ever give the host an address: the
 * runtime's own copy of one that was granted.
 */
#include "syscalls/calls.h"

#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <string.h>
#include <sys/un.h>

#define TYPE_FLAGS (SOCK_NONBLOCK | SOCK_CLOEXEC)

union address {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
    struct sockaddr_un local;
    struct sockaddr_storage storage;
};

struct endpoint {
    struct endpoint *next;
    bool listen;
    union address address;
};

static bool parse_endpoint(union address *address, const char *text)
{
    char name[INET6_ADDRSTRLEN + 2], *end;
    const char *colon = strrchr(text, ':');
    size_t length = colon ? (size_t)(colon - text) : 0;
    if (!length || length >= sizeof name || colon[1] < '0' || colon[1] > '9')
        return false;
    unsigned long port = strtoul(colon + 1, &end, 10);
    if (*end || port > UINT16_MAX)
        return false;
    memcpy(name, text, length);
    name[length] = 0;
    address->v4.sin_port = htons((uint16_t)port); /* in the same place for both families */
    address->any.sa_family = name[0] == '[' && name[length - 1] == ']' ? AF_INET6 : AF_INET;
    if (address->any.sa_family == AF_INET)
        return inet_pton(AF_INET, name, &address->v4.sin_addr) == 1;
    name[length - 1] = 0;
    return inet_pton(AF_INET6, name + 1, &address->v6.sin6_addr) == 1;
}

static int grant_endpoint(occlum_runtime *runtime, const char *text, bool listen,
                          occlum_error *error)
{
    struct endpoint parsed = {runtime->endpoints, listen, {.storage = {0}}};
    if (runtime->started)
        return fail(error, "%s: a grant must come before any start", text);
    if (!parse_endpoint(&parsed.address, text))
        return fail(error, "%s: not a numeric address and port, like 127.0.0.1:80 or [::1]:80",
                    text);
    struct endpoint *endpoint = malloc(sizeof *endpoint);
    if (!endpoint)
        return fail(error, "out of memory");
    *endpoint = parsed;
    runtime->endpoints = endpoint;
    return 0;
}

int occlum_grant_listen(occlum_runtime *runtime, const char *endpoint, occlum_error *error)
{
    return grant_endpoint(runtime, endpoint, true, error);
}

int occlum_grant_connect(occlum_runtime *runtime, const char *endpoint, occlum_error *error)
{
    return grant_endpoint(runtime, endpoint, false, error);
}

void endpoints_free(occlum_runtime *runtime)
{
    for (struct endpoint *endpoint; (endpoint = runtime->endpoints); free(endpoint))
        runtime->endpoints = endpoint->next;
}

static const union address *granted(const occlum_runtime *runtime, const union address *wanted,
                                    bool listen)
{
    for (const struct endpoint *endpoint = runtime->endpoints; endpoint;
         endpoint = endpoint->next) {
        const union address *a = &endpoint->address;
        if (endpoint->listen == listen && a->any.sa_family == wanted->any.sa_family &&
            a->v4.sin_port == wanted->v4.sin_port &&
            (a->any.sa_family == AF_INET
                 ? a->v4.sin_addr.s_addr == wanted->v4.sin_addr.s_addr
                 : !memcmp(&a->v6.sin6_addr, &wanted->v6.sin6_addr, sizeof a->v6.sin6_addr)))
            return a;
    }
    return NULL;
}

long sys_socket(struct call *call)
{
    int family = (int)call->a[0], type = (int)call->a[1], protocol = (int)call->a[2];
    if (family == AF_UNIX)
        return unix_socket_new(call, type);
    if (family != AF_INET && family != AF_INET6)
        return -EAFNOSUPPORT;
    if ((type & ~TYPE_FLAGS) != SOCK_STREAM || (protocol && protocol != IPPROTO_TCP) ||
        !call->process->runtime->endpoints)
        return -EACCES;
    int made = socket(family, type | SOCK_CLOEXEC, IPPROTO_TCP);
    if (made < 0)
        return -errno;
    return descriptor_add(call->process, file_new(call->process, FILE_TCP, made), 0,
                          type & SOCK_CLOEXEC);
}

static long bind_or_connect(const struct call *call, bool is_bind)
{
    union address wanted = {.storage = {0}};
    size_t size = (unsigned)call->a[2];
    if (size > sizeof wanted)
        return -EINVAL;
    if (copy_in(call->process, &wanted, call->a[1], size))
        return -EFAULT;
    if (call->file->kind == FILE_UNIX)
        return (is_bind ? unix_bind : unix_connect)(call, &wanted.local, size);
    const union address *address = granted(call->process->runtime, &wanted, is_bind);
    if (!address)
        return -EACCES;
    long result =
        blocking(call, is_bind ? SYS_bind : SYS_connect, call->file->host, (long)address,
                 address->any.sa_family == AF_INET ? sizeof address->v4 : sizeof address->v6, 0);
    if (is_bind && !result)
        call->file->bound = true;
    return result;
}

long sys_bind(struct call *call)
{
    return bind_or_connect(call, true);
}

long sys_connect(struct call *call)
{
    return bind_or_connect(call, false);
}

/* The host would bind an unbound socket to every address. */
long sys_listen(struct call *call)
{
    if (!call->file->bound)
        return call->file->kind == FILE_UNIX ? -EINVAL : -EACCES;
    if (call->file->kind == FILE_TCP)
        return host(listen(call->file->host, (int)call->a[1]));
    call->file->listening = true;
    return 0;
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
    struct file *listener = call->file;
    int flags = call->number == SYS_accept4 ? (int)call->a[3] : 0;
    union address peer = {.storage = {.ss_family = AF_UNIX}};
    socklen_t size = listener->kind == FILE_UNIX ? sizeof peer.any.sa_family : sizeof peer;
    if (flags & ~TYPE_FLAGS)
        return -EINVAL;
    long result = listener->kind == FILE_UNIX
                      ? unix_accept(call, flags)
                      : blocking(call, SYS_accept4, listener->host, (long)&peer, (long)&size,
                                 flags | SOCK_CLOEXEC);
    if (result < 0)
        return result;
    struct file *file = file_new(call->process, listener->kind, (int)result);
    if (!file)
        return -ENFILE;
    file->connected = true;
    if (call->a[1] && (result = put_sized(call, call->a[1], call->a[2], &peer, size))) {
        file_put(file);
        return result;
    }
    return descriptor_add(call->process, file, 0, flags & SOCK_CLOEXEC);
}

static bool unconnected(const struct file *file)
{
    return file->kind == FILE_UNIX && !file->connected;
}

long sys_shutdown(struct call *call)
{
    return unconnected(call->file) ? -ENOTCONN : host(shutdown(call->file->host, (int)call->a[1]));
}

long sys_getsockname(struct call *call)
{
    const struct file *file = call->file;
    union address address = {.storage = {0}};
    socklen_t size = sizeof address;
    if (call->number == SYS_getpeername && unconnected(file))
        return -ENOTCONN;
    long result = blocking(call, (long)call->number, file->host, (long)&address, (long)&size, 0);
    if (result)
        return result;
    if (file->kind == FILE_UNIX && file->bound) {
        size_t length = file->path_size < sizeof address.local.sun_path
                            ? file->path_size
                            : sizeof address.local.sun_path;
        memcpy(address.local.sun_path, file->path, length);
        size = (socklen_t)(sizeof address.local.sun_family + length);
    }
    return put_sized(call, call->a[1], call->a[2], &address, size);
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

long sys_setsockopt(struct call *call)
{
    uint8_t value[32];
    int level = (int)call->a[1], name = (int)call->a[2];
    socklen_t size = (socklen_t)call->a[4];
    if (!is_plain_option(level, name))
        return -ENOPROTOOPT;
    if (size > sizeof value)
        return -EINVAL;
    if (copy_in(call->process, value, call->a[3], size))
        return -EFAULT;
    return host(setsockopt(call->file->host, level, name, value, size));
}

long sys_getsockopt(struct call *call)
{
    uint8_t value[256] = {0};
    int level = (int)call->a[1], name = (int)call->a[2];
    socklen_t size;
    if (!is_plain_option(level, name))
        return -ENOPROTOOPT;
    if (GET(size, call->a[4]))
        return -EFAULT;
    size = size < sizeof value ? size : sizeof value;
    if (getsockopt(call->file->host, level, name, value, &size))
        return -errno;
    return put_sized(call, call->a[3], call->a[4], value, size);
}

/* Every socket is connected, so no address is passed on. Nor is any control message. */
static long exchange(const struct call *call, bool send, struct msghdr *message, int flags)
{
    const int allowed = MSG_DONTWAIT | MSG_NOSIGNAL | MSG_MORE | MSG_EOR | MSG_PEEK | MSG_WAITALL |
                        MSG_TRUNC | MSG_CMSG_CLOEXEC;
    if (flags & ~allowed)
        return -EOPNOTSUPP;
    if (unconnected(call->file))
        return -ENOTCONN;
    long result = blocking(call, send ? SYS_sendmsg : SYS_recvmsg, call->file->host, (long)message,
                           send ? flags | MSG_NOSIGNAL : flags, 0);
    return flags & MSG_NOSIGNAL ? result : after_write(call, result);
}

static long exchange_one(const struct call *call, bool send)
{
    struct iovec vector = {buffer(call->process, call->a[1], call->a[2]), call->a[2]};
    struct msghdr message = {.msg_iov = &vector, .msg_iovlen = 1};
    return vector.iov_base ? exchange(call, send, &message, (int)call->a[3]) : -EFAULT;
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
    struct msghdr message = {.msg_iov = vectors, .msg_iovlen = given.msg_iovlen};
    result = exchange(call, send, &message, (int)call->a[2]);
    given.msg_namelen = 0;
    given.msg_controllen = 0;
    given.msg_flags = message.msg_flags;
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
