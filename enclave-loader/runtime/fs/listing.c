#include "fs/listing.h"

#include <dirent.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

static int find(struct listing *listing, struct listed *entry)
{
    bool is_parent = entry->position == 1;
    if (entry->position >= FIRST_POSITION)
        return listing->find(listing, entry);
    entry->inode = is_parent && listing->parent_inode ? listing->parent_inode
                                                      : listing->file.identity.inode;
    entry->mode = S_IFDIR;
    strcpy(entry->name, is_parent ? ".." : ".");
    return 1;
}

int listing_put(const struct listed *found, char *to, size_t room)
{
    struct dirent64 entry;
    size_t length = strlen(found->name);
    memset(&entry, 0, sizeof entry);
    entry.d_ino = found->inode;
    entry.d_off = found->position + 1;
    entry.d_type = IFTODT(found->mode);
    entry.d_reclen = (unsigned short)((offsetof(struct dirent64, d_name) + length + 8) & ~7u);
    memcpy(entry.d_name, found->name, length);
    return entry.d_reclen > room                       ? -EINVAL
           : platform_copy(to, &entry, entry.d_reclen) ? entry.d_reclen
                                                       : -EFAULT;
}

long listing_list(struct file *file, void *entries, unsigned size)
{
    struct listing *listing = (struct listing *)file;
    size_t done = 0;
    int result;
    mutex_lock(&listing->mutex);
    for (struct listed found = {.position = listing->position};
         (result = find(listing, &found)) > 0 &&
         (result = listing_put(&found, (char *)entries + done, size - done)) > 0;
         listing->position = ++found.position)
        done += (size_t)result;
    mutex_unlock(&listing->mutex);
    return done ? (long)done : result;
}

long listing_seek(struct file *file, int64_t offset, int whence)
{
    struct listing *listing = (struct listing *)file;
    mutex_lock(&listing->mutex);
    int64_t base = whence == SEEK_CUR ? listing->position : 0;
    if ((unsigned)whence > SEEK_CUR || __builtin_add_overflow(base, offset, &offset) || offset < 0)
        offset = -EINVAL;
    else
        listing->position = offset;
    mutex_unlock(&listing->mutex);
    return offset;
}

bool listing_find_point(const struct point *directory, struct listed *entry, int64_t *end)
{
    const struct point *point = directory ? directory->children : NULL;
    for (*end = FIRST_POSITION; point && *end < entry->position; ++*end)
        point = point->sibling;
    if (!point)
        return false;
    struct stat status;
    point_stat(point, &status);
    entry->inode = status.st_ino;
    entry->mode = status.st_mode;
    snprintf(entry->name, sizeof entry->name, "%s", point->name);
    return true;
}
