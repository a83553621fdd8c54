/* What the families share: a host socket, whose calls are passed on. */
#ifndef NET_HOST_SOCKET_H
#define NET_HOST_SOCKET_H

#include "file/host_file.h"
#include "net/socket.h"

struct host_socket {
    struct host_file host;
    struct network *network;
    _Atomic bool unconnected; /* although the host's socket is */
    _Atomic bool bound;
    _Atomic int64_t receive_timeout, send_timeout; /* as the host has them, or 0 */
    _Atomic int linger;                            /* seconds, which the host is not told */
};

/* The MSG_* flags that are served. */
enum {
    MESSAGE_FLAGS = MSG_DONTWAIT | MSG_NOSIGNAL | MSG_MORE | MSG_EOR | MSG_PEEK | MSG_WAITALL |
                    MSG_TRUNC | MSG_CMSG_CLOEXEC | MSG_CONFIRM,
};

/* As host_file_new. */
int host_socket_new(struct file **file, const struct file_ops *ops, size_t size,
                    struct network *network, struct quota *quota, bool nonblocking, int handle);

/*
 * Comes before a host call that may sleep for POLLIN or POLLOUT, and gives 0, -EAGAIN or -EINTR.
 * The host starts a socket's timeout afresh, so a call that starts again waits out the rest here.
 */
int host_socket_await(struct file *file, struct waiter *waiter, short events);

/* When the present call's wait for POLLIN or POLLOUT ends, or NEVER. */
int64_t host_socket_deadline(struct file *file, struct waiter *waiter, short events);

/* Operations for a socket that is connected on the host. */
long host_socket_read(struct file *file, struct io *io);
long host_socket_write(struct file *file, struct io *io);
long host_socket_write_from(struct file *file, struct waiter *waiter, int source, int64_t *offset,
                            size_t size);

/* Operations that go through the socket's own `receive` and `send`. */
long socket_read(struct file *file, struct io *io);
long socket_write(struct file *file, struct io *io);

#define HOST_SOCKET_FILE_OPS                                                                       \
    .stat = host_file_stat, .statfs = host_file_statfs, .query = host_file_query,                  \
    .set_flag = host_file_set_flag, .readiness = host_file_handle

int host_socket_shutdown(struct file *file, int how);
int host_socket_name(struct file *file, bool of_peer, struct address *address);

/*
 * These pass on a message's bytes, its address if it has one, and its control messages, all of
 * which the caller has checked. A `mark` is as for platform_socket_send_marked, or NULL.
 */
long host_socket_send(struct file *file, struct message *message, const uint64_t *mark);
long host_socket_receive(struct file *file, struct message *message, uint64_t *mark);

/* options.c */
int host_socket_set_option(struct file *file, int level, int name, const void *value,
                           socklen_t size);
int host_socket_get_option(struct file *file, const struct socket_user *user, int level, int name,
                           void *value, socklen_t *size);

/* The kinds, as socket_new and socket_pair. */
int tcp_new(struct file **file, struct network *network, struct socket_kind kind,
            const struct socket_user *user);
int udp_new(struct file **file, struct network *network, struct socket_kind kind,
            const struct socket_user *user);
int unix_new(struct file **file, struct network *network, struct socket_kind kind,
             const struct socket_user *user);
int unix_pair(struct file *files[2], struct network *network, struct socket_kind kind,
              const struct socket_user *user);

#endif
