/*
 * Unix sockets. Their names live in the runtime, so none of the host's sockets can be reached.
 *
 * A socket is one end of a host socket pair, which carries its bytes. Until it has a peer it keeps
 * the other end as its spare, down which others send to it by name. So the host keeps every queue,
 * and polls. What is not bytes waits in the socket's list of parcels.
 */
#ifndef NET_UNIX_UNIX_H
#define NET_UNIX_UNIX_H

#include "net/host_socket.h"

/* As the program gave it. */
struct unix_name {
    uint8_t size; /* 0 for none */
    char bytes[sizeof((struct sockaddr_un *)0)->sun_path];
};

/* Files in flight, with their sender's name; or a connection that waits to be accepted. */
struct parcel {
    struct parcel *next;
    uint64_t mark; /* that of the host's message that it goes with */
    struct quota *quota;
    struct unix_name from;
    int count;
    struct file *files[];
};

/* The network's mutex guards all that is not atomic, but for the type. */
struct unix_socket {
    struct host_socket socket;
    int type;
    int spare; /* or -1 */
    _Atomic bool listening, shut;
    uint64_t serial;
    struct credentials peer_credentials;

    struct unix_socket *peer; /* while it is open */
    uint64_t target;          /* the serial of the socket that a datagram socket is connected to */
    struct unix_name name, peer_name;

    /* Once it is bound. Without a node or a path, the name is abstract. */
    struct unix_socket *next_bound;
    struct file *node; /* held, so that no other file gets its numbers */
    char *path;

    struct parcel *parcels, *last_parcel;
    struct unix_socket *next_holder, **holder_link; /* while it has parcels */
    int flights;                                    /* how many of its references parcels hold */
    bool reachable;                                 /* these two while collecting */
    struct unix_socket *next_reached;
};

static inline struct unix_socket *unix_of(struct file *file)
{
    return (struct unix_socket *)file;
}

static inline void unix_lock(const struct unix_socket *local)
{
    mutex_lock(&local->socket.network->unix_mutex);
}

static inline void unix_unlock(const struct unix_socket *local)
{
    mutex_unlock(&local->socket.network->unix_mutex);
}

/* ---- socket.c -------------------------------------------------------------------------------- */

extern const struct socket_ops unix_socket_ops;

/* For a call that found a named socket's queue full after it read `sequence` from network->room. */
int unix_await_room(struct unix_socket *local, struct waiter *waiter, uint32_t sequence);

/* ---- names.c --------------------------------------------------------------------------------- */

int unix_bind(struct file *file, const struct socket_user *user, const struct address *address);
void unix_unbind_locked(struct unix_socket *local);

/* The socket of that address, which must be of the same type. */
int unix_find_locked(const struct unix_socket *local, const struct address *address,
                     struct unix_socket **found);
struct unix_socket *unix_find_serial_locked(const struct network *network, uint64_t serial);
void unix_name_to_address(const struct unix_name *name, struct address *address);

/* ---- messages.c ------------------------------------------------------------------------------ */

long unix_send(struct file *file, struct message *message);
long unix_receive(struct file *file, struct message *message);

/* ---- parcels.c ------------------------------------------------------------------------------- */

/* Holds the files, and charges for each and for itself. NULL if there is no room. */
struct parcel *parcel_new(struct quota *quota, struct file *const *files, int count);

/* Gives it a mark, and adds it to the socket's list. */
void parcel_post_locked(struct unix_socket *to, struct parcel *parcel);

/* Finds the parcel with that mark, or the first for 0. The second also removes it from the list. */
struct parcel *parcel_find_locked(const struct unix_socket *local, uint64_t mark);
struct parcel *parcel_take_locked(struct unix_socket *local, uint64_t mark);

/* Moves all of the socket's parcels to the front of a list. */
void parcels_take_locked(struct unix_socket *local, struct parcel **list);

/* Frees a list, which may be empty, and puts its files. Not with the lock. */
void parcels_free(struct parcel *list);

#endif
