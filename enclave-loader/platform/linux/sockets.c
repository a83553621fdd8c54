/* The host's sockets. */
#include "platform/linux/linux.h"
#include "platform/network.h"

#include <string.h>
#include <sys/mman.h>

int platform_socket_new(int family, int type, int protocol)
{
    return (int)host(socket(family, type | SOCK_CLOEXEC, protocol));
}

int platform_socket_pair(int type, int ends[2])
{
    return (int)host(socketpair(AF_UNIX, type | SOCK_CLOEXEC, 0, ends));
}

int platform_socket_bind(int socket, const void *address, socklen_t size)
{
    return (int)host(bind(socket, (const struct sockaddr *)address, size));
}

int platform_socket_listen(int socket, int backlog)
{
    return (int)host(listen(socket, backlog));
}

int platform_socket_connect(const struct cpu *cpu, int socket, const void *address, socklen_t size)
{
    return (int)host_call(cpu, SYS_connect, socket, (long)address, size, 0);
}

int platform_socket_accept(const struct cpu *cpu, int socket, void *peer, socklen_t *size,
                           int flags)
{
    return (int)host_call(cpu, SYS_accept4, socket, (long)peer, (long)size, flags | SOCK_CLOEXEC);
}

int platform_socket_shutdown(int socket, int how)
{
    return (int)host(shutdown(socket, how));
}

int platform_socket_name(int socket, bool of_peer, void *address, socklen_t *size)
{
    struct sockaddr *name = address;
    return (int)host(of_peer ? getpeername(socket, name, size) : getsockname(socket, name, size));
}

int platform_socket_set_option(int socket, int level, int name, const void *value, socklen_t size)
{
    return (int)host(setsockopt(socket, level, name, value, size));
}

int platform_socket_get_option(int socket, int level, int name, void *value, socklen_t *size)
{
    return (int)host(getsockopt(socket, level, name, value, size));
}

/* qemu 7.2 skips a call whose message has no vectors. */
static long with_a_vector(struct msghdr *message)
{
    static struct iovec no_bytes;
    if (!message->msg_iovlen) {
        message->msg_iov = &no_bytes;
        message->msg_iovlen = 1;
    }
    return (long)message;
}

long platform_socket_send(const struct cpu *cpu, int socket, struct msghdr *message, int flags)
{
    const struct iovec *only = message->msg_iov;
    if (message->msg_iovlen == 1 && !message->msg_control && !message->msg_name)
        return host_call(cpu, SYS_sendto, socket, (long)only->iov_base, (long)only->iov_len,
                         flags | MSG_NOSIGNAL);
    return host_call(cpu, SYS_sendmsg, socket, with_a_vector(message), flags | MSG_NOSIGNAL, 0);
}

long platform_socket_receive(const struct cpu *cpu, int socket, struct msghdr *message, int flags)
{
    return host_call(cpu, SYS_recvmsg, socket, with_a_vector(message), flags, 0);
}

long platform_socket_read(const struct cpu *cpu, int socket, void *to, size_t size)
{
    return host_call(cpu, SYS_recvfrom, socket, (long)to, (long)size, 0);
}

/* A mark is the position of an empty file, which travels as a descriptor. */
struct rights {
    alignas(struct cmsghdr) char bytes[CMSG_SPACE(sizeof(int))];
};

long platform_socket_send_marked(const struct cpu *cpu, int socket, struct msghdr message, int flags,
                                 uint64_t mark)
{
    if (!mark)
        return platform_socket_send(cpu, socket, &message, flags);
    int token = (int)host(memfd_create("mark", MFD_CLOEXEC));
    if (token < 0)
        return -ENOBUFS;
    struct rights rights = {0};
    message.msg_control = &rights;
    message.msg_controllen = sizeof rights;
    struct cmsghdr *header = CMSG_FIRSTHDR(&message);
    *header = (struct cmsghdr){CMSG_LEN(sizeof token), SOL_SOCKET, SCM_RIGHTS};
    memcpy(CMSG_DATA(header), &token, sizeof token);
    long result = host(lseek(token, (off_t)mark, SEEK_SET));
    if (result >= 0)
        result = platform_socket_send(cpu, socket, &message, flags);
    close(token);
    return result;
}

long platform_socket_receive_marked(const struct cpu *cpu, int socket, struct msghdr *message,
                                    int flags, uint64_t *mark)
{
    struct rights rights = {0};
    struct msghdr own = *message;
    own.msg_control = &rights;
    own.msg_controllen = sizeof rights;
    const struct cmsghdr *header = CMSG_FIRSTHDR(&own);
    long result = platform_socket_receive(cpu, socket, &own, flags | MSG_CMSG_CLOEXEC);
    message->msg_flags = own.msg_flags & (flags | ~MSG_CMSG_CLOEXEC);
    *mark = 0;
    int token;
    if (header->cmsg_len == CMSG_LEN(sizeof token) && header->cmsg_type == SCM_RIGHTS) {
        memcpy(&token, CMSG_DATA(header), sizeof token);
        *mark = (uint64_t)lseek(token, 0, SEEK_CUR);
        close(token);
    }
    return result;
}
