/* Sockets. Each family is a file here, and a line in the table in network.c. */
#ifndef NET_SOCKET_H
#define NET_SOCKET_H

#include "file/file.h"

#include <netinet/in.h>
#include <sys/un.h>

enum { SOCKET_FLAGS = SOCK_NONBLOCK | SOCK_CLOEXEC };

/* Always the runtime's own copy. */
struct address {
    union {
        struct sockaddr any;
        struct sockaddr_in v4;
        struct sockaddr_in6 v6;
        struct sockaddr_un local;
        struct sockaddr_storage storage;
    };
    socklen_t size;
    const char *path; /* for an address that is a path: its canonical form */
};

/* All must be there. */
struct socket_ops {
    int (*bind)(struct file *file, const struct address *address);
    int (*listen)(struct file *file, int backlog);
    int (*connect)(struct file *file, struct waiter *waiter, const struct address *address);
    int (*accept)(struct file *file, struct waiter *waiter, struct quota *quota, bool nonblocking,
                  struct file **accepted, struct address *peer);
    int (*shutdown)(struct file *file, int how);
    int (*name)(struct file *file, bool of_peer, struct address *address);
    int (*set_option)(struct file *file, int level, int name, const void *value, socklen_t size);
    int (*get_option)(struct file *file, int level, int name, void *value, socklen_t *size);

    /* The flags are MSG_*. Those of a message that was received are left in *flags. */
    long (*send)(struct file *file, struct io *io, int flags);
    long (*receive)(struct file *file, struct io *io, int *flags);
};

/* What a runtime's sockets may reach. All zeros is no network. */
struct network {
    struct endpoint *endpoints; /* fixed once a process runs */
    struct mutex mutex;         /* guards the names, and each Unix socket's state */
    struct unix_socket *unix_names;
};

/* `text` is as for occlum_grant_listen. Gives -EINVAL if it is not. */
int network_grant(struct network *network, const char *text, bool listen);
void network_free(struct network *network);

/* The runtime's own copy of the address if it was granted, or NULL. */
const struct address *network_granted(const struct network *network, const struct address *wanted,
                                      bool listen);

struct socket_kind {
    int family, type, protocol;
    bool nonblocking;
};

int socket_new(struct file **file, struct network *network, struct socket_kind kind,
               struct quota *quota);
int socket_pair(struct file *files[2], struct network *network, struct socket_kind kind,
                struct quota *quota);

#endif
