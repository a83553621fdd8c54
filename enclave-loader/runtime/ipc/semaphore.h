/*
 * POSIX named semaphores. The count lives here, and a process holds only a descriptor. A waiter
 * owns nothing while it waits, so its death leaves nothing to repair.
 */
#ifndef IPC_SEMAPHORE_H
#define IPC_SEMAPHORE_H

#include "file/file.h"

/* All zeros is an empty table. */
struct semaphores {
    struct mutex mutex; /* guards every semaphore too */
    struct semaphore *named;
};

void semaphores_free(struct semaphores *table);

/* `key` is the ID of the key that signed the caller. */
int semaphore_open(struct file **file, struct semaphores *table, const char *name, int flags,
                   unsigned value, const uint8_t key[KEY_ID], struct quota *quota);
int semaphore_unlink(struct semaphores *table, const char *name, const uint8_t key[KEY_ID]);

/* These give -EINVAL for another kind of file. A deadline is on CLOCK_REALTIME. */
int semaphore_value(struct file *file, const uint8_t key[KEY_ID]);
int semaphore_post(struct file *file, const uint8_t key[KEY_ID]);
int semaphore_try(struct file *file, const uint8_t key[KEY_ID]);
int semaphore_wait(struct file *file, const uint8_t key[KEY_ID], struct waiter *waiter,
                   int64_t deadline);

#endif
