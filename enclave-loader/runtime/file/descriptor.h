/* A process's table of descriptors. No host handle is ever shown. */
#ifndef FILE_DESCRIPTOR_H
#define FILE_DESCRIPTOR_H

#include "file/file.h"

struct descriptors {
    const _Atomic uint64_t *limit; /* on the numbers; set before the first is added */
    const uint8_t *key;            /* the process's, for files that have an access list */
    struct locks *_Atomic locks;   /* if it has ever taken a record lock, which a table owns */

    struct mutex mutex; /* guards the rest */
    struct descriptor *slots;
    int count;
};

/*
 * These hold the file, or give NULL. Only the second gives one that was opened with O_PATH, or
 * whose access list lacks the key.
 */
struct file *descriptor_get(struct descriptors *table, int fd);
struct file *descriptor_get_any(struct descriptors *table, int fd);

/* As descriptor_get, with no lock and no hold. Only a process's own threads change its table. */
struct file *descriptor_borrow(const struct descriptors *table, int fd);

/* Why descriptor_get gave NULL: -EBADF or -EACCES. */
int descriptor_error(struct descriptors *table, int fd);

/* The lowest open descriptor from `fd` on, or -EBADF. */
int descriptor_next(struct descriptors *table, int fd);

/*
 * 0, -EMFILE or -ENFILE. It comes before a call that acts as it makes a file, by truncating one or
 * by taking a connection, so that a full table loses no data. Another thread may still fill it.
 */
int descriptor_check_room(struct descriptors *table, struct quota *quota);

/* These return the descriptor. They take over the file, on failure too. */
int descriptor_add(struct descriptors *table, struct file *file, int lowest, bool close_on_exec);
int descriptor_set(struct descriptors *table, int fd, struct file *file, bool close_on_exec);
int descriptor_close(struct descriptors *table, int fd);

/* Returns the flag, or with a `value` that is not negative, sets it and returns 0. */
int descriptor_close_on_exec(struct descriptors *table, int fd, int value);

/* A descriptor of the file with these numbers, or -EBADF. */
int descriptor_find(struct descriptors *table, struct identity identity);

/* These are for a table that no thread uses. Closing all of it leaves nothing to free. */
int descriptors_inherit(struct descriptors *child, struct descriptors *parent);
void descriptors_close(struct descriptors *table, bool only_close_on_exec);

#endif
