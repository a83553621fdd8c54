/* Record locks and flock, for every kind of file that takes locks. */
#ifndef FILE_LOCK_H
#define FILE_LOCK_H

#include "base/event.h"
#include "file/descriptor.h"

/* All the locks of a runtime. All zeros is an empty table. */
struct locks {
    struct mutex mutex;
    struct holder *holders;
    struct sleeper *sleepers;
    struct event released;
};

struct lock_request {
    int type;            /* F_RDLCK, F_WRLCK or F_UNLCK */
    int64_t first, last; /* bytes */
    bool whole_file;     /* flock's kind, which never meets the other */
    int pid;             /* what others are told of the owner */
};

/* Who asks. With no table the owner is the open file, as for flock and F_OFD_SETLK. */
struct locker {
    struct locks *locks;
    struct descriptors *table;
    struct quota *quota;
};

/* With no waiter it gives -EAGAIN where it would sleep. */
int lock_set(struct locker locker, struct file *file, const struct lock_request *request,
             const struct waiter *waiter);

/* Replaces the request by a lock that is in its way, or sets its type to F_UNLCK. */
int lock_test(struct locker locker, struct file *file, struct lock_request *request);

/* Drops what a table or an open file holds on one file, or on all. */
void locks_release(struct locks *locks, const void *owner, const struct identity *identity);

/* Converts a range that starts at `base`. Returns 0, -EINVAL or -EOVERFLOW. */
int lock_from_flock(struct lock_request *request, const struct flock *lock, int64_t base);
struct flock lock_to_flock(const struct lock_request *request);

#endif
