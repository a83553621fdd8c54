/*
 * The runtime keeps who holds what, since to the host all its processes are one, and so it can
 * find deadlocks among them. Where programs outside can see a file, each lock is also taken on a
 * mirror: an open file that the owner has to itself.
 */
#include "file/lock.h"

#include <stdlib.h>

enum { MAX_RANGES = 1 << 14, MAX_CHAIN = 64 };

struct range {
    int64_t first, last;
    int type;
};

/* What one owner holds on one file. */
struct holder {
    struct holder *next;
    const void *owner;
    struct identity identity;
    bool whole_file;
    int pid;
    struct file *mirror;  /* the owner itself, or a copy that this holds, or NULL */
    struct range *ranges; /* in order, and apart unless their types differ */
    int count;
};

/* A process that waits for a record lock. */
struct sleeper {
    struct sleeper *next;
    const void *owner;
    struct identity identity;
    const struct lock_request *request;
};

int lock_from_flock(struct lock_request *request, const struct flock *lock, int64_t base)
{
    int64_t start, length = lock->l_len;
    if (__builtin_add_overflow(base, lock->l_start, &start))
        return -EOVERFLOW;
    if (start < 0 || (length < 0 && start + length < 0))
        return -EINVAL;
    if (length > 0 && length - 1 > INT64_MAX - start)
        return -EOVERFLOW;
    request->first = length < 0 ? start + length : start;
    request->last = length < 0 ? start - 1 : length ? start + (length - 1) : INT64_MAX;
    request->type = lock->l_type;
    bool known = lock->l_type == F_RDLCK || lock->l_type == F_WRLCK || lock->l_type == F_UNLCK;
    return known ? 0 : -EINVAL;
}

struct flock lock_to_flock(const struct lock_request *request)
{
    return (struct flock){
        .l_type = (short)request->type,
        .l_start = request->first,
        .l_len = request->last == INT64_MAX ? 0 : request->last - request->first + 1,
    };
}

static const void *owner_of(struct locker locker, const struct file *file)
{
    return locker.table ? (const void *)locker.table : file;
}

static bool concerns(const struct holder *holder, struct identity identity,
                     const struct lock_request *request)
{
    return identity_equal(holder->identity, identity) && holder->whole_file == request->whole_file;
}

/* The holder's first range that is in the way of another owner's request, or NULL. */
static const struct range *obstacle(const struct holder *holder, const struct sleeper *asker)
{
    const struct lock_request *request = asker->request;
    if (holder->owner == asker->owner || !concerns(holder, asker->identity, request) ||
        request->type == F_UNLCK)
        return NULL;
    for (int i = 0; i < holder->count; i++) {
        const struct range *range = &holder->ranges[i];
        if (range->first <= request->last && range->last >= request->first &&
            (range->type == F_WRLCK || request->type == F_WRLCK))
            return range;
    }
    return NULL;
}

static const struct holder *blocker_locked(const struct locks *locks, const struct sleeper *asker)
{
    const struct holder *holder = locks->holders;
    while (holder && !obstacle(holder, asker))
        holder = holder->next;
    return holder;
}

/* As on Linux, it follows one blocker of each sleeper, and gives up on a long chain. */
static bool would_deadlock_locked(const struct locks *locks, const struct sleeper *asker)
{
    const struct sleeper *sleeper = asker;
    for (int steps = 0; sleeper && steps < MAX_CHAIN; steps++) {
        const struct holder *blocker = blocker_locked(locks, sleeper);
        if (!blocker || blocker->owner == asker->owner)
            return blocker;
        for (sleeper = locks->sleepers; sleeper && sleeper->owner != blocker->owner;)
            sleeper = sleeper->next;
    }
    return false;
}

static struct holder *find_locked(const struct locks *locks, const struct sleeper *asker)
{
    struct holder *holder = locks->holders;
    while (holder &&
           (holder->owner != asker->owner || !concerns(holder, asker->identity, asker->request)))
        holder = holder->next;
    return holder;
}

static struct holder *new_holder_locked(struct locker locker, struct file *file,
                                        const struct lock_request *request)
{
    struct locks *locks = locker.locks;
    struct holder *holder = malloc(sizeof *holder);
    struct file *mirror = file->ops->lock ? file : NULL;
    if (!holder || (mirror && locker.table && file->ops->reopen(file, locker.quota, &mirror))) {
        free(holder);
        return NULL;
    }
    *holder = (struct holder){.next = locks->holders,
                              .owner = owner_of(locker, file),
                              .identity = file_identity(file),
                              .whole_file = request->whole_file,
                              .pid = request->pid,
                              .mirror = mirror};
    *(locker.table ? &locker.table->locks : &file->locks) = locks;
    locks->holders = holder;
    return holder;
}

static void append(struct range *ranges, int *count, struct range range)
{
    struct range *previous = *count ? &ranges[*count - 1] : NULL;
    if (previous && previous->type == range.type && previous->last == range.first - 1)
        previous->last = range.last;
    else if (range.type != F_UNLCK)
        ranges[(*count)++] = range;
}

/* Fills `ranges` with what the holder has once the request is granted. Returns how many. */
static int overlay(struct range *ranges, const struct holder *holder,
                   const struct lock_request *request)
{
    int count = 0;
    for (int i = 0; i < holder->count && holder->ranges[i].first < request->first; i++) {
        struct range below = holder->ranges[i];
        below.last = below.last < request->first ? below.last : request->first - 1;
        append(ranges, &count, below);
    }
    append(ranges, &count, (struct range){request->first, request->last, request->type});
    for (int i = 0; i < holder->count; i++) {
        struct range above = holder->ranges[i];
        if (above.last <= request->last)
            continue;
        above.first = above.first > request->last ? above.first : request->last + 1;
        append(ranges, &count, above);
    }
    return count;
}

/* For a request that nobody in the runtime is in the way of. */
static int grant_locked(struct locks *locks, struct holder *holder,
                        const struct lock_request *request)
{
    struct range *ranges = malloc((size_t)(holder->count + 2) * sizeof *ranges);
    if (!ranges)
        return -ENOLCK;
    int count = overlay(ranges, holder, request), error = count > MAX_RANGES ? -ENOLCK : 0;
    if (!error && holder->mirror)
        error = holder->mirror->ops->lock(holder->mirror, NULL, request);
    free(error ? ranges : holder->ranges);
    if (error)
        return error;
    holder->ranges = ranges;
    holder->count = count;
    event_notify(&locks->released);
    return 0;
}

/* Sleeps, unlocked, until the request is worth trying again: for a mirror, until it has the lock. */
static int sleep_locked(struct locker locker, struct sleeper *asker, struct file *mirror,
                        const struct waiter *waiter)
{
    struct locks *locks = locker.locks;
    uint32_t sequence = locks->released.sequence;
    if (locker.table) {
        if (would_deadlock_locked(locks, asker))
            return -EDEADLK;
        asker->next = locks->sleepers;
        locks->sleepers = asker;
    }
    if (mirror)
        file_hold(mirror);
    mutex_unlock(&locks->mutex);
    int error = mirror ? mirror->ops->lock(mirror, waiter, asker->request)
                       : event_wait(&locks->released, sequence, waiter);
    if (mirror)
        file_put(mirror);
    mutex_lock(&locks->mutex);
    for (struct sleeper **link = &locks->sleepers; *link; link = &(*link)->next) {
        if (*link == asker) {
            *link = asker->next;
            break;
        }
    }
    return error;
}

static int set_locked(struct locker locker, struct file *file, const struct lock_request *request,
                      const struct waiter *waiter)
{
    struct sleeper asker = {NULL, owner_of(locker, file), file_identity(file), request};
    for (;;) {
        struct holder *holder = find_locked(locker.locks, &asker);
        if (!holder && request->type == F_UNLCK)
            return 0;
        if (!holder && !(holder = new_holder_locked(locker, file, request)))
            return -ENOLCK;
        if (request->whole_file && holder->count && holder->ranges->type != request->type) {
            struct lock_request drop = *request; /* flock lets go before it converts */
            drop.type = F_UNLCK;
            grant_locked(locker.locks, holder, &drop);
        }
        bool blocked_here = blocker_locked(locker.locks, &asker);
        int error = blocked_here ? -EAGAIN : grant_locked(locker.locks, holder, request);
        if (error != -EAGAIN || !waiter ||
            (error = sleep_locked(locker, &asker, blocked_here ? NULL : holder->mirror, waiter)))
            return error;
    }
}

int lock_set(struct locker locker, struct file *file, const struct lock_request *request,
             const struct waiter *waiter)
{
    if (!file->ops->takes_locks)
        return -EINVAL;
    if (!request->whole_file && ((request->type == F_RDLCK && !file_readable(file)) ||
                                 (request->type == F_WRLCK && !file_writable(file))))
        return -EBADF;
    mutex_lock(&locker.locks->mutex);
    int error = set_locked(locker, file, request, waiter);
    mutex_unlock(&locker.locks->mutex);
    return error;
}

int lock_test(struct locker locker, struct file *file, struct lock_request *request)
{
    if (!file->ops->takes_locks || request->type == F_UNLCK)
        return -EINVAL;
    const struct sleeper asker = {NULL, owner_of(locker, file), file_identity(file), request};
    int error = 0;
    mutex_lock(&locker.locks->mutex);
    const struct holder *blocker = blocker_locked(locker.locks, &asker);
    if (blocker) {
        const struct range *range = obstacle(blocker, &asker);
        *request = (struct lock_request){range->type, range->first, range->last, false, blocker->pid};
    } else if (file->ops->test_lock) {
        const struct holder *own = find_locked(locker.locks, &asker);
        error = file->ops->test_lock(own ? own->mirror : file, request);
    } else {
        request->type = F_UNLCK;
    }
    mutex_unlock(&locker.locks->mutex);
    return error;
}

void locks_release(struct locks *locks, const void *owner, const struct identity *identity)
{
    mutex_lock(&locks->mutex);
    for (struct holder **link = &locks->holders, *holder; (holder = *link);) {
        if (holder->owner != owner || (identity && !identity_equal(holder->identity, *identity))) {
            link = &holder->next;
            continue;
        }
        *link = holder->next;
        const struct lock_request all = {F_UNLCK, 0, INT64_MAX, holder->whole_file, 0};
        if (holder->mirror && holder->count)
            holder->mirror->ops->lock(holder->mirror, NULL, &all);
        if (holder->mirror && holder->mirror != owner)
            file_put(holder->mirror);
        free(holder->ranges);
        free(holder);
        event_notify(&locks->released);
    }
    mutex_unlock(&locks->mutex);
}
