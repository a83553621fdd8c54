/* Opening a file by its path. */
#include "fs/fs.h"
#include "ipc/fifo.h"

#include <stdlib.h>
#include <string.h>

enum {
    KEPT = O_ACCMODE | O_APPEND | O_NONBLOCK | O_DIRECTORY | O_SYNC | O_DSYNC | O_PATH,
    EXCLUSIVE = O_CREAT | O_EXCL,
    MAX_TRIES = 100,
};

/* Whether what exists at the place may be opened so. */
static int check_existing(const struct place *place, int flags)
{
    unsigned mode = place->status.st_mode;
    bool writes = (flags & O_ACCMODE) != O_RDONLY || (flags & O_TRUNC);
    if ((flags & EXCLUSIVE) == EXCLUSIVE)
        return -EEXIST;
    if ((flags & O_DIRECTORY) && !S_ISDIR(mode))
        return -ENOTDIR;
    if (S_ISLNK(mode))
        return -ELOOP;
    if (S_ISDIR(mode) && (writes || (flags & O_CREAT)))
        return -EISDIR;
    return writes && !S_ISCHR(mode) ? place_writable(place) : 0;
}

/* The file system opens the name, and the runtime the FIFO. */
static int open_fifo(struct file **file, const struct place *place, struct opening *opening)
{
    const struct mount_ops *ops = place->entry.mount->ops;
    struct opening only_path = *opening;
    struct file *node;
    only_path.flags = O_PATH;
    only_path.for_fifo = true;
    int error = ops->access ? ops->access(place->entry, opening_needs(opening)) : 0;
    if (error || (error = ops->open(place->entry, &only_path, &node)))
        return error;
    node->identity = identity_of(&only_path.status);
    if (identity_equal(node->identity, identity_of(&opening->status)))
        return fifo_open(file, place->mounts, node, opening->flags, opening->quota);
    file_put(node);
    return -EAGAIN;
}

/* Takes over the file if it fails. */
static int describe(struct file *file, const struct place *place, int flags,
                    const struct stat *status)
{
    file->flags = (flags & (KEPT | O_NOFOLLOW)) | (flags & O_PATH ? 0 : LARGE_FILE);
    file->identity = identity_of(status);
    file->mode = status->st_mode;
    file->mount = place->entry.mount;
    file->changeable = !file->mount->read_only;
    free(file->path);
    if ((file->path = strdup(place->path)))
        return 0;
    file_put(file);
    return -ENOMEM;
}

/* Gives -EAGAIN if the name came or went meanwhile, in a way that Linux would not show. */
static int open_place(struct file **file, struct place *place, int flags, struct opening *opening)
{
    const struct mount *mount = place->entry.mount;
    int error = place_stat(place);
    bool creates = error == -ENOENT && (flags & O_CREAT);
    if (creates)
        error = place_writable(place);
    else if (!error)
        error = check_existing(place, flags);
    if (error)
        return error;

    opening->flags = (flags & (KEPT | O_NOCTTY)) | (creates ? O_CREAT : flags & O_TRUNC);
    opening->status = place->status;
    bool is_fifo =
        !creates && S_ISFIFO(place->status.st_mode) && !(flags & O_PATH) && mount->ops->mknod;
    error =
        is_fifo ? open_fifo(file, place, opening) : mount->ops->open(place->entry, opening, file);
    bool raced = creates ? error == -EEXIST && !(flags & O_EXCL)
                         : (error == -ENOENT && (flags & O_CREAT)) ||
                               (error == -ELOOP && !(flags & O_NOFOLLOW));
    if (error || opening->as_it_is)
        return raced ? -EAGAIN : error;
    return describe(*file, place, flags, &opening->status);
}

static int open_path(struct file **file, struct path path, int how, int flags,
                     struct opening *opening)
{
    static const struct stat unexamined = {.st_mode = S_IFREG}; /* see file_identity */
    int error = -EAGAIN;
    for (int tries = 0; error == -EAGAIN && tries < MAX_TRIES; tries++) {
        struct place place;
        opening->flags = flags & KEPT;
        place.opening = opening;
        place.opened = NULL;
        if ((error = place_find(&place, path, how)))
            break;
        error = place.opened ? describe(*file = place.opened, &place, flags, &unexamined)
                             : open_place(file, &place, flags, opening);
        place_release(&place);
    }
    return error;
}

int fs_open(struct file **file, struct path path, int flags, unsigned mode, struct quota *quota)
{
    if (flags & O_PATH)
        flags &= O_PATH | O_DIRECTORY | O_NOFOLLOW;
    if ((flags & O_TMPFILE) == O_TMPFILE)
        return -EOPNOTSUPP;
    if ((flags & O_CREAT) && (flags & O_DIRECTORY))
        return -EINVAL;
    int how = (flags & O_NOFOLLOW) || (flags & EXCLUSIVE) == EXCLUSIVE ? LOOK_UP : FOLLOW;
    if (!(flags & (O_ACCMODE | O_CREAT | O_TRUNC | O_DIRECTORY | O_PATH)))
        how |= OPEN_REGULAR;
    return open_path(file, path, flags & O_CREAT ? how | REFUSE_SLASH : how, flags,
                     &(struct opening){.mode = mode & MODE_BITS, .quota = quota});
}

int fs_open_socket(struct file **file, struct path path, int flags, struct quota *quota)
{
    struct file *node = NULL;
    int error = fs_open(&node, path, O_PATH | flags, 0, quota);
    if (error)
        return error;
    if (S_ISSOCK(node->mode))
        return *file = node, 0;
    file_put(node);
    return -ECONNREFUSED;
}

int fs_open_to_truncate(struct file **file, struct path path, struct quota *quota)
{
    struct stat status;
    int error = fs_stat(path, true, &status);
    if (error || !S_ISREG(status.st_mode))
        return error ? error : S_ISDIR(status.st_mode) ? -EISDIR : -EINVAL;
    return fs_open(file, path, O_WRONLY | O_NONBLOCK, 0, quota);
}

int fs_open_directory(struct file **file, struct path path, struct quota *quota)
{
    return open_path(file, path, ENTER, O_PATH | O_DIRECTORY, &(struct opening){.quota = quota});
}
