/* Opening a file by its path. */
#include "fs/fs.h"

#include <string.h>

/* Linux sets this on x86-64, where libc defines it as 0. */
enum { LARGE_FILE = 0100000 };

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
    return writes && place->entry.mount->read_only && !S_ISCHR(mode) ? -EROFS : 0;
}

/* Gives -EAGAIN if the name came or went meanwhile, in a way that Linux would not show. */
static int open_place(struct file **file, struct place *place, int flags, struct opening *opening)
{
    const struct mount *mount = place->entry.mount;
    int error = place_stat(place);
    bool creates = error == -ENOENT && (flags & O_CREAT);
    if (creates)
        error = mount->read_only ? -EROFS : 0;
    else if (!error)
        error = check_existing(place, flags);
    if (error)
        return error;

    opening->flags = (flags & KEPT) | (creates ? O_CREAT : flags & O_TRUNC);
    opening->status = place->status;
    error = mount->ops->open(place->entry, opening, file);
    bool raced = creates ? error == -EEXIST && !(flags & O_EXCL)
                         : (error == -ENOENT && (flags & O_CREAT)) ||
                               (error == -ELOOP && !(flags & O_NOFOLLOW));
    if (error)
        return raced ? -EAGAIN : error;

    (*file)->flags = (flags & (KEPT | O_NOFOLLOW)) | (flags & O_PATH ? 0 : LARGE_FILE);
    (*file)->identity = identity_of(&opening->status);
    (*file)->mode = opening->status.st_mode;
    (*file)->mount = mount;
    (*file)->changeable = !mount->read_only;
    if (!S_ISDIR(opening->status.st_mode) || ((*file)->path = strdup(place->path)))
        return 0;
    file_put(*file);
    return -ENOMEM;
}

static int open_path(struct file **file, struct path path, int how, int flags,
                     struct opening *opening)
{
    int error = -EAGAIN;
    for (int tries = 0; error == -EAGAIN && tries < MAX_TRIES; tries++) {
        struct place place;
        if ((error = place_find(&place, path, how)))
            break;
        error = open_place(file, &place, flags, opening);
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
    return open_path(file, path, flags & O_CREAT ? how | REFUSE_SLASH : how, flags,
                     &(struct opening){.mode = mode & MODE_BITS, .quota = quota});
}

int fs_open_directory(struct file **file, struct path path, struct quota *quota)
{
    return open_path(file, path, ENTER, O_PATH | O_DIRECTORY, &(struct opening){.quota = quota});
}
