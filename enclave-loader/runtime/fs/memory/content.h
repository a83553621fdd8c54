/*
 * The bytes of a regular file in memory, and what they cost. They lie in a nameless file of the
 * host's, so that they can be mapped and run.
 *
 * The pages that exist are charged. While the file is mapped so are its holes, since a program can
 * then fill them with no call.
 */
#ifndef FS_MEMORY_CONTENT_H
#define FS_MEMORY_CONTENT_H

#include "file/file.h"

/* All zeros but for the quota is an empty one. */
struct content {
    struct quota *quota;
    _Atomic int64_t size, stored; /* `stored` is the size of the pages that exist */

    struct mutex mutex; /* guards the rest, and each open file's position */
    bool has_handle, sealable;
    int handle;
    char *parked; /* the bytes, while there is no handle */
    int opens;
    _Atomic int mappers;
    struct timespec written; /* the host's stamp when it was last asked */
    int64_t reach; /* no page lies beyond it */
    int64_t charged;
};

/* The rest need it to be open. */
int content_open(struct content *content);
void content_close(struct content *content, bool was_mapped, bool has_name);
void content_free(struct content *content);

/* These use and move *position if the io has no offset. */
long content_read(struct content *content, struct io *io, int64_t *position);
long content_write(struct content *content, struct io *io, int64_t *position, bool append);
long content_seek(struct content *content, int64_t offset, int whence, int64_t *position);

int content_truncate(struct content *content, int64_t size);
int content_allocate(struct content *content, int mode, int64_t offset, int64_t size);

/* Counts an open file as a mapper, unless *mapped says that it is one. */
int content_map(struct content *content, bool *mapped);

/* If it is mapped, and was written since this was last asked, gives true and the time. */
bool content_was_written(struct content *content, struct timespec *when);

#endif
