/* A private copy of a host's file, and enough to tell whether the file has changed since. */
#ifndef IMAGE_SNAPSHOT_H
#define IMAGE_SNAPSHOT_H

#include "image/origin.h"

#include <sys/stat.h>

struct snapshot {
    uint8_t *bytes; /* the caller frees them, after a failure too */
    size_t size;
    struct stat status;
    _Atomic bool settled; /* any later change must show in the timestamps */
};

/* Reads to the end. Returns 0 or a negative errno, which is -EFBIG past `limit` bytes. */
int snapshot_take(struct snapshot *snapshot, struct origin file, size_t limit);

/* Whether the identity, the size and the timestamps are the same. */
bool snapshot_is_of(const struct snapshot *snapshot, const struct stat *status);

/* Whether the bytes are too. With `compare`, they are read even if the timestamps could decide. */
bool snapshot_matches(struct snapshot *snapshot, struct origin file, const struct stat *status, bool compare);

#endif
