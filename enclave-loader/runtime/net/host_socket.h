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
};

/* As host_file_new. */
int host_socket_new(struct file **file, const struct file_ops *ops, size_t size,
                    struct network *network, struct quota *quota, bool nonblocking, int handle);

/*
 * Comes before a host call that may sleep for POLLIN or POLLOUT, and gives 0, -EAGAIN or -EINTR.
 * The host starts a socket's timeout afresh, so a call that starts again waits out the rest here.
 */
int host_socket_await(struct file *file, struct waiter *waiter, short events);

long host_socket_read(struct file *file, struct io *io);
long host_socket_write(struct file *file, struct io *io);
long host_socket_write_from(struct file *file, struct waiter *waiter, int source, int64_t *offset,
                            size_t size);

#define HOST_SOCKET_FILE_OPS                                                                       \
    .read = host_socket_read, .write = host_socket_write, .write_from = host_socket_write_from,    \
    .stat = host_file_stat, .statfs = host_file_statfs, .query = host_file_query,                  \
    .set_flag = host_file_set_flag, .readiness = host_file_handle

int host_socket_shutdown(struct file *file, int how);
int host_socket_name(struct file *file, bool of_peer, struct address *address);
int host_socket_set_option(struct file *file, int level, int name, const void *value,
                           socklen_t size);
int host_socket_get_option(struct file *file, int level, int name, void *value, socklen_t *size);
long host_socket_send(struct file *file, struct io *io, int flags);
long host_socket_receive(struct file *file, struct io *io, int *flags);

#define HOST_SOCKET_OPS                                                                            \
    .shutdown = host_socket_shutdown, .set_option = host_socket_set_option,                        \
    .send = host_socket_send, .receive = host_socket_receive

/* The families, as socket_new and socket_pair. */
int tcp_new(struct file **file, struct network *network, struct socket_kind kind,
            struct quota *quota);
int unix_new(struct file **file, struct network *network, struct socket_kind kind,
             struct quota *quota);
int unix_pair(struct file *files[2], struct network *network, struct socket_kind kind,
              struct quota *quota);

#endif
