/*
 * A POSIX message queue is the file /dev/shm/mq.NAME, which each call maps for as long as it lasts.
 *
 * The descriptor is always open for reading and writing, and its offset records the mode that was
 * asked for. Record locks, which end with their process, guard the queue and hold a registration.
 * One store adds or removes a message, so a process that is killed leaves the queue whole.
 */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <mqueue.h>
#include <signal.h>
#include <stdint.h>

#include "pthread_impl.h"

#define QUEUE_MAGIC 0x3165756575716d4fu

struct geometry {
    uint64_t magic;
    uint32_t slots, message_size;
};

struct shared {
    struct geometry geometry;
    uint64_t last_turn;
    volatile int arrivals, departures; /* futexes */
    volatile int registration;         /* a futex that counts, and is odd while one stands */
    int signal;                        /* or 0 */
    union sigval value;
    volatile uint64_t notified; /* a bit for each recent registration */
};

struct slot {
    volatile uint64_t turn; /* 0 if it is free */
    volatile uint32_t priority, length;
    char text[];
};

struct queue {
    int fd, mode;
    struct geometry geometry; /* a checked copy */
    struct shared *shared;
    sigset_t mask;
};

static inline size_t slot_size(struct geometry geometry)
{
    return sizeof(struct slot) + ((geometry.message_size + 7ul) & ~7ul);
}

static inline size_t file_size(struct geometry geometry)
{
    return sizeof(struct shared) + geometry.slots * slot_size(geometry);
}

static inline int is_possible(long slots, long message_size)
{
    return slots > 0 && slots <= 65536 && message_size > 0 && message_size <= 16 << 20;
}

static inline struct slot *slot_at(const struct queue *queue, size_t index)
{
    return (struct slot *)((char *)(queue->shared + 1) + index * slot_size(queue->geometry));
}

/* Those that can fail return a negative errno. */
hidden int __mq_path(const char *name, char path[static PATH_MAX]);
hidden int __mq_map(struct queue *queue, int fd);
hidden void __mq_unmap(void *queue);
hidden int __mq_lock(struct queue *queue); /* blocks signals too */
hidden void __mq_unlock(struct queue *queue);
hidden int __mq_close(int fd);
hidden long __mq_count(const struct queue *queue);
hidden int __mq_wake(volatile int *futex); /* moves it on, and says how many were waiting */

/* Calls `attempt` under the lock, and again at each change of `futex` while it gives -EAGAIN. */
hidden long __mq_until_done(struct queue *queue, long (*attempt)(struct queue *, void *),
                            void *argument, volatile int *futex, const struct timespec *deadline);

/* These need the lock. */
hidden void __mq_notify_of_arrival(struct queue *queue);
hidden void __mq_withdraw(struct queue *queue);
