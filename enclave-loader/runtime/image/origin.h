/* What a program is read from: a file of the host's, or one that only the runtime can read. */
#ifndef IMAGE_ORIGIN_H
#define IMAGE_ORIGIN_H

#include "file/file.h"

struct origin {
    int handle;
    struct file *file; /* which takes the handle's place, unless it is NULL */
};

static inline struct origin on_host(int handle)
{
    return (struct origin){handle, NULL};
}

static inline int origin_stat(struct origin origin, struct stat *status)
{
    return origin.file ? file_stat(origin.file, status) : platform_file_stat(origin.handle, status);
}

static inline long origin_read(struct origin origin, void *to, size_t size, int64_t offset)
{
    struct iovec vector = {to, size};
    return origin.file ? file_read(origin.file, &(struct io){NULL, &vector, 1, offset})
                       : platform_file_read(NULL, origin.handle, &vector, 1, offset);
}

#endif
