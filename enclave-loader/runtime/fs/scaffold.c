/* The directories that are made up to lead to mounts. The walk itself passes through them. */
#include "fs/mount.h"

#include <dirent.h>
#include <string.h>
#include <unistd.h>

enum { MODE = S_IFDIR | 0555 };

struct listing {
    struct file file;
    int64_t position; /* under file.mutex */
};

static void describe(const struct point *point, struct stat *status)
{
    const struct mount *mount = point->mount;
    if (!mount || mount->ops->stat((struct entry){mount, mount->root, "."}, status))
        identity_stat(point->identity, MODE, status);
}

/* Makes the entry at a position: ".", "..", then the children. Returns false past the last. */
static bool make_entry(const struct point *directory, int64_t position, struct dirent64 *entry)
{
    const struct point *point = position == 1 && directory->parent ? directory->parent
                                : position < 2                     ? directory
                                                                   : directory->children;
    for (int64_t i = 2; point && i < position; i++)
        point = point->sibling;
    if (!point)
        return false;
    const char *name = position == 0 ? "." : position == 1 ? ".." : point->name;
    size_t length = strnlen(name, NAME_MAX);
    struct stat status;
    describe(point, &status);
    memset(entry, 0, sizeof *entry);
    entry->d_ino = status.st_ino;
    entry->d_off = position + 1;
    entry->d_type = IFTODT(status.st_mode);
    entry->d_reclen = (unsigned short)((offsetof(struct dirent64, d_name) + length + 8) & ~7u);
    memcpy(entry->d_name, name, length);
    return true;
}

/* One entry a call. */
static long listing_list(struct file *file, void *entries, unsigned size)
{
    struct listing *listing = (struct listing *)file;
    struct dirent64 entry;
    mutex_lock(&file->mutex);
    long result = !make_entry((const struct point *)file->node, listing->position, &entry) ? 0
                  : entry.d_reclen > size                                                  ? -EINVAL
                  : platform_copy(entries, &entry, entry.d_reclen) ? entry.d_reclen
                                                                   : -EFAULT;
    listing->position += result > 0;
    mutex_unlock(&file->mutex);
    return result;
}

static long listing_seek(struct file *file, int64_t offset, int whence)
{
    struct listing *listing = (struct listing *)file;
    bool only_asks = whence == SEEK_CUR && !offset;
    if (!only_asks && (whence != SEEK_SET || offset < 0))
        return -EINVAL;
    mutex_lock(&file->mutex);
    listing->position = offset = only_asks ? listing->position : offset;
    mutex_unlock(&file->mutex);
    return offset;
}

static const struct file_ops listing_ops = {.list = listing_list, .seek = listing_seek};

static int scaffold_stat(struct entry entry, struct stat *status)
{
    describe((const struct point *)entry.directory, status);
    return 0;
}

static int scaffold_open(struct entry entry, struct opening *opening, struct file **file)
{
    if (!(*file = file_new(&listing_ops, sizeof(struct listing), opening->quota, 0)))
        return -ENFILE;
    (*file)->node = entry.directory;
    return 0;
}

static const struct mount_ops scaffold_ops = {.stat = scaffold_stat, .open = scaffold_open};

const struct mount scaffold = {.ops = &scaffold_ops, .read_only = true};
