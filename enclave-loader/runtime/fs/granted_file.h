/* Regular files and directories of the host, as fs/granted.c opens them. */
#ifndef FS_GRANTED_FILE_H
#define FS_GRANTED_FILE_H

#include "fs/mount.h"

/* Takes over the handle, on failure too. */
int granted_file_new(struct file **file, struct quota *quota, int handle, bool is_directory);

/* The same for a FIFO or a socket, by O_PATH. Nothing opens it again. */
int granted_special_new(struct file **file, struct quota *quota, int handle);

/* For any handle, one that was opened with O_PATH too. The host's owners are never changed. */
int granted_change(int handle, const struct caller *caller, const struct change *change);

/* For a mount whose root is a handle. */
int granted_sync(const struct mount *mount);

/*
 * Programs can open only the FIFOs that programs made, since no process of the host is ever at the
 * other end. The sticky bit, which means nothing else to a FIFO, marks those, and is not shown.
 */
enum { OWN_FIFO = S_IFIFO | S_ISVTX };

static inline bool is_own_fifo(const struct stat *status)
{
    return (status->st_mode & (S_IFMT | S_ISVTX)) == OWN_FIFO;
}

static inline int hide_mark(int error, struct stat *status)
{
    if (!error && is_own_fifo(status))
        status->st_mode &= ~(unsigned)S_ISVTX;
    return error;
}

#endif
