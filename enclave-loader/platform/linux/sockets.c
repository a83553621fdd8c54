/* The host's sockets. */
#include "platform/linux/linux.h"

#include <string.h>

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

long platform_socket_send(const struct cpu *cpu, int socket, const struct msghdr *message,
                          int flags)
{
    const struct iovec *only = message->msg_iov;
    if (message->msg_iovlen == 1 && !message->msg_control)
        return host_call(cpu, SYS_sendto, socket, (long)only->iov_base, (long)only->iov_len,
                         flags | MSG_NOSIGNAL);
    return host_call(cpu, SYS_sendmsg, socket, (long)message, flags | MSG_NOSIGNAL, 0);
}

long platform_socket_receive(const struct cpu *cpu, int socket, struct msghdr *message, int flags)
{
    return host_call(cpu, SYS_recvmsg, socket, (long)message, flags, 0);
}

long platform_socket_read(const struct cpu *cpu, int socket, void *to, size_t size)
{
    return host_call(cpu, SYS_recvfrom, socket, (long)to, (long)size, 0);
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

int platform_socket_send_handle(int socket, int handle)
{
    struct parcel parcel;
    struct cmsghdr *header = parcel_init(&parcel);
    *header = (struct cmsghdr){CMSG_LEN(sizeof handle), SOL_SOCKET, SCM_RIGHTS};
    memcpy(CMSG_DATA(header), &handle, sizeof handle);
    long result = platform_socket_send(NULL, socket, &parcel.message, MSG_DONTWAIT);
    return result < 0 ? (int)result : 0;
}

int platform_socket_receive_handle(const struct cpu *cpu, int socket)
{
    int handle;
    struct parcel parcel;
    const struct cmsghdr *header = parcel_init(&parcel);
    long result = platform_socket_receive(cpu, socket, &parcel.message, MSG_CMSG_CLOEXEC);
    if (result < 0)
        return (int)result;
    if (header->cmsg_len != CMSG_LEN(sizeof handle) || header->cmsg_type != SCM_RIGHTS)
        return -ECONNABORTED;
    memcpy(&handle, CMSG_DATA(header), sizeof handle);
    return handle;
}
