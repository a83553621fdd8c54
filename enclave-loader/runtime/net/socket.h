/* Sockets. Each family is a folder here, and each kind a line in the table in network.c. */
#ifndef NET_SOCKET_H
#define NET_SOCKET_H

#include "base/event.h"
#include "file/file.h"

#include <netinet/in.h>
#include <sys/un.h>

enum { SOCKET_FLAGS = SOCK_NONBLOCK | SOCK_CLOEXEC, MAX_PASSED = 253 };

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

    /* An address that is a path has one of these two. */
    struct file *node; /* the socket's file, opened with O_PATH */
    const char *path;  /* the canonical path, where no file can be made */
    bool is_new;       /* the file was made for this call */
};

struct credentials {
    struct ucred ids;
    int job; /* a process ID means nothing in another */
};

/* Who makes a call. */
struct socket_user {
    struct waiter *waiter;
    struct quota *quota;
    struct credentials credentials;
};

/* What is sent, or room for what is received, whose operation brings the fields up to date. */
struct message {
    struct io io;
    int flags;               /* MSG_* */
    struct address *address; /* or NULL */
    struct quota *quota;     /* the sender's, if it gives an address or files */

    struct file **files; /* held by the caller; NULL, or room for MAX_PASSED */
    int file_count;

    void *control; /* the other control messages, in the runtime's memory */
    size_t control_size;
};

/* All must be there. */
struct socket_ops {
    bool takes_paths;
    int (*bind)(struct file *file, const struct socket_user *user, const struct address *address);
    int (*listen)(struct file *file, const struct socket_user *user, int backlog);
    int (*connect)(struct file *file, const struct socket_user *user,
                   const struct address *address);
    int (*accept)(struct file *file, const struct socket_user *user, bool nonblocking,
                  struct file **accepted, struct address *peer);
    int (*shutdown)(struct file *file, int how);
    int (*name)(struct file *file, bool of_peer, struct address *address);
    int (*set_option)(struct file *file, int level, int name, const void *value, socklen_t size);
    int (*get_option)(struct file *file, const struct socket_user *user, int level, int name,
                      void *value, socklen_t *size);
    long (*send)(struct file *file, struct message *message);
    long (*receive)(struct file *file, struct message *message);
};

/* What a runtime's sockets may reach. All zeros is no network. */
struct network {
    struct grant *grants; /* these two lists are fixed once a process runs */
    struct host_name *host_names;

    struct mutex udp_mutex; /* guards the list, and where each UDP socket is bound */
    struct udp_socket *inner_sockets;
    int inner_count;

    struct mutex unix_mutex; /* guards the rest, and each Unix socket's state */
    struct unix_socket *bound, *holders;
    long sockets_passed; /* in flight now */
    uint64_t last_serial;
    struct event room; /* a named socket's queue got shorter, or went */
};

/* `text` is as for occlum_grant_listen. Returns NULL, or what is wrong with it. */
const char *network_grant(struct network *network, const char *text, bool listen);
void network_free(struct network *network);

/* Frees the Unix sockets that only each other's queues still hold. */
void network_collect(struct network *network);

enum { MAX_ADDRESSES = 32 };

/*
 * The addresses of a granted name, with IPv4 ones mapped, and returns how many. Gives -EAGAIN if
 * the host could not tell. For any other name it gives -EACCES, or -EREMOTE if the program may ask
 * a DNS server itself.
 */
int network_look_up(struct network *network, struct waiter *waiter, const char *name,
                    struct in6_addr found[MAX_ADDRESSES]);

struct socket_kind {
    int family, type, protocol;
    bool nonblocking;
};

int socket_new(struct file **file, struct network *network, struct socket_kind kind,
               const struct socket_user *user);
int socket_pair(struct file *files[2], struct network *network, struct socket_kind kind,
                const struct socket_user *user);

#endif
