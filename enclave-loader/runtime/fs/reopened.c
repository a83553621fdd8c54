/*
 * Where a link such as /proc/self/fd/3 leads: to an open file itself, which is the node. No path is
 * walked, and the file gives no right that it did not have.
 */
#include "fs/fs.h"

#include <string.h>

static struct file *file_of(struct entry entry)
{
    return (struct file *)entry.directory;
}

static int reopened_stat(struct entry entry, struct stat *status)
{
    return file_stat(file_of(entry), status);
}

/* The R_OK and W_OK that the caller has through the file. */
static int rights(struct entry entry)
{
    const struct file *file = file_of(entry);
    if ((file->flags & O_PATH) || !file_allows(file, entry.caller->key))
        return 0;
    return (file_readable(file) ? R_OK : 0) | (file_writable(file) ? W_OK : 0);
}

static int reopened_access(struct entry entry, int mode)
{
    struct stat status;
    bool runs = (mode & X_OK) && !reopened_stat(entry, &status) && (status.st_mode & 0111);
    return mode & ~(rights(entry) | (runs ? X_OK : 0)) ? -EACCES : 0;
}

/* What cannot be opened a second time, such as a pipe or one of the host's streams, is shared. */
static int reopened_open(struct entry entry, struct opening *opening, struct file **file)
{
    struct file *old = file_of(entry);
    if (!(opening->flags & O_PATH) && (opening_needs(opening) & ~rights(entry)))
        return -EACCES;
    opening->as_it_is = true;
    if (!old->ops->open_again) {
        *file = file_hold(old);
        return 0;
    }
    int error = old->ops->open_again(old, opening->flags, opening->quota, file);
    if (error)
        return error;
    (*file)->flags =
        (opening->flags & ~(O_TRUNC | O_NOCTTY)) | (opening->flags & O_PATH ? 0 : LARGE_FILE);
    (*file)->identity = identity_of(&opening->status);
    (*file)->mode = opening->status.st_mode;
    (*file)->mount = old->mount;
    (*file)->changeable = old->changeable && !(old->flags & O_PATH);
    (*file)->path = old->path ? strdup(old->path) : NULL;
    return 0;
}

static int reopened_change(struct entry entry, const struct change *change)
{
    return rights(entry) ? fs_change_file(file_of(entry), entry.caller, change) : -EACCES;
}

static void reopened_release(const struct mount *mount UNUSED, intptr_t node)
{
    file_put((struct file *)node);
}

static const struct mount_ops reopened_ops = {
    .stat = reopened_stat,
    .open = reopened_open,
    .release = reopened_release,
    .access = reopened_access,
    .change = reopened_change,
};

const struct mount reopened = {.ops = &reopened_ops, .is_one_file = true};
