/* Files in flight, and the sockets that nothing but those can reach any more. */
#include "net/unix/unix.h"

#include <stdlib.h>

/* To free a parcel may close a socket that has more, to any depth. They wait here. */
static _Thread_local struct {
    struct parcel *list;
    bool busy;
} freeing __attribute__((tls_model("initial-exec")));

static struct unix_socket *as_unix(struct file *file)
{
    return file->ops->socket == &unix_socket_ops ? unix_of(file) : NULL;
}

struct parcel *parcel_new(struct quota *quota, struct file *const *files, int count)
{
    struct parcel *parcel = calloc(1, sizeof *parcel + (size_t)count * sizeof *files);
    if (!parcel || !quota_charge(quota, HOST_FILES, count + 1)) {
        free(parcel);
        return NULL;
    }
    parcel->quota = quota_hold(quota);
    for (; parcel->count < count; parcel->count++)
        parcel->files[parcel->count] = file_hold(files[parcel->count]);
    return parcel;
}

void parcels_free(struct parcel *list)
{
    for (struct parcel *parcel; (parcel = list); freeing.list = parcel) {
        list = parcel->next;
        parcel->next = freeing.list;
    }
    if (freeing.busy)
        return;
    freeing.busy = true;
    for (struct parcel *parcel; (parcel = freeing.list); free(parcel)) {
        freeing.list = parcel->next;
        for (int i = 0; i < parcel->count; i++)
            file_put(parcel->files[i]);
        quota_refund(parcel->quota, HOST_FILES, parcel->count + 1);
        quota_put(parcel->quota);
    }
    freeing.busy = false;
}

/* A connection that waits for its listener cannot be the only link in a cycle. */
static void count_flights(const struct unix_socket *holder, const struct parcel *parcel, int change)
{
    for (int i = 0; i < parcel->count; i++) {
        struct unix_socket *passed = as_unix(parcel->files[i]);
        if (passed)
            passed->flights += change;
        if (passed && !holder->listening)
            holder->socket.network->sockets_passed += change;
    }
}

void parcel_post_locked(struct unix_socket *to, struct parcel *parcel)
{
    struct network *network = to->socket.network;
    if (!to->parcels) {
        if ((to->next_holder = network->holders))
            to->next_holder->holder_link = &to->next_holder;
        *(to->holder_link = &network->holders) = to;
    }
    *(to->parcels ? &to->last_parcel->next : &to->parcels) = parcel;
    to->last_parcel = parcel;
    parcel->mark = ++network->last_serial;
    count_flights(to, parcel, 1);
}

struct parcel *parcel_find_locked(const struct unix_socket *local, uint64_t mark)
{
    struct parcel *parcel = local->parcels;
    while (parcel && mark && parcel->mark != mark)
        parcel = parcel->next;
    return parcel;
}

struct parcel *parcel_take_locked(struct unix_socket *local, uint64_t mark)
{
    struct parcel *parcel = parcel_find_locked(local, mark), *before = NULL;
    if (!parcel)
        return NULL;
    struct parcel **link = &local->parcels;
    for (; *link != parcel; link = &before->next)
        before = *link;
    if (!(*link = parcel->next))
        local->last_parcel = before;
    if (!local->parcels && (*local->holder_link = local->next_holder))
        local->next_holder->holder_link = local->holder_link;
    parcel->next = NULL;
    count_flights(local, parcel, -1);
    return parcel;
}

void parcels_take_locked(struct unix_socket *local, struct parcel **list)
{
    for (struct parcel *parcel; (parcel = parcel_take_locked(local, 0)); *list = parcel)
        parcel->next = *list;
}

static void reach(struct unix_socket *local, struct unix_socket **reached)
{
    local->reachable = true;
    local->next_reached = *reached;
    *reached = local;
}

/*
 * A socket whose references are all in parcels can gain another only through the lock, so what is
 * found unreachable here stays so.
 */
static void mark_locked(const struct network *network)
{
    struct unix_socket *reached = NULL, *local;
    for (local = network->holders; local; local = local->next_holder) {
        local->reachable = false;
        if (!local->flights || local->socket.host.file.references > local->flights)
            reach(local, &reached);
    }
    while ((local = reached)) {
        reached = local->next_reached;
        for (const struct parcel *parcel = local->parcels; parcel; parcel = parcel->next) {
            for (int i = 0; i < parcel->count; i++) {
                struct unix_socket *passed = as_unix(parcel->files[i]);
                if (passed && passed->parcels && !passed->reachable)
                    reach(passed, &reached);
            }
        }
    }
}

void network_collect(struct network *network)
{
    struct parcel *garbage = NULL;
    if (freeing.busy) /* the close that began it collects at its end */
        return;
    mutex_lock(&network->unix_mutex);
    if (network->sockets_passed) {
        mark_locked(network);
        for (struct unix_socket *local = network->holders, *next; local; local = next) {
            next = local->next_holder;
            if (!local->reachable)
                parcels_take_locked(local, &garbage);
        }
    }
    mutex_unlock(&network->unix_mutex);
    parcels_free(garbage);
}
