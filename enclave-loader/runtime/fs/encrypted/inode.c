/* The files of an image that are open or watched, and what their watchers hear. */
#include "fs/encrypted/volume.h"

#include <stdlib.h>
#include <string.h>

#define entry hsearch_entry /* which would clash with a mount's */
#include <search.h>
#undef entry

enum { COST = sizeof(struct inode) + 512, FIRST_SWEEP = 64 }; /* with the index's and efs's part */

static int compare(const void *a, const void *b)
{
    uint64_t first = *(const uint64_t *)a, second = *(const uint64_t *)b;
    return (first > second) - (first < second);
}

struct inode *inode_find_locked(const struct volume *volume, uint64_t number)
{
    struct inode **found = tfind(&number, &volume->index, compare);
    return found ? *found : NULL;
}

struct inode *inode_hold_locked(struct inode *inode)
{
    if (inode)
        inode->references++;
    return inode;
}

int inode_get_locked(struct inode **result, struct volume *volume, const struct stat *status,
                     struct quota *quota)
{
    if ((*result = inode_hold_locked(inode_find_locked(volume, status->st_ino))))
        return 0;
    struct inode *inode = calloc(1, sizeof *inode);
    if (!inode || !quota_charge(quota, MEMORY, COST)) {
        free(inode);
        return -ENOMEM;
    }
    inode->number = status->st_ino;
    int error = tsearch(inode, &volume->index, compare) ? efs_hold(volume->fs, inode->number) : -ENOMEM;
    if (error) {
        tdelete(inode, &volume->index, compare);
        quota_refund(quota, MEMORY, COST);
        free(inode);
        return error;
    }
    inode->volume = volume;
    inode->payer = quota_hold(quota);
    inode->references = 1;
    inode->is_directory = S_ISDIR(status->st_mode);
    LIST_INSERT_HEAD(&volume->inodes, inode, of_volume);
    *result = inode;
    return 0;
}

void inode_put_locked(struct inode *inode)
{
    for (struct inode *parent; inode && !--inode->references; inode = parent) {
        struct volume *volume = inode->volume;
        parent = inode->old_parent;
        watches_end(&inode->watches);
        volume->watched -= inode->was_watched;
        efs_release(volume->fs, inode->number, 1);
        tdelete(inode, &volume->index, compare);
        LIST_REMOVE(inode, of_volume);
        quota_refund(inode->payer, MEMORY, COST);
        quota_put(inode->payer);
        free(inode);
    }
}

void inode_put(struct inode *inode)
{
    struct volume *volume = inode->volume;
    mutex_lock(&volume->mutex);
    inode_put_locked(inode);
    mutex_unlock(&volume->mutex);
}

/* ---- Watches --------------------------------------------------------------------------------- */

static void unwatch_locked(struct inode *inode)
{
    if (!inode->is_watched)
        return;
    inode->is_watched = false;
    inode_put_locked(inode);
}

/* Nothing says when a watch is removed. A watched inode has a name, so it takes no other with it. */
static void sweep_locked(struct volume *volume, bool all)
{
    for (struct inode *inode = LIST_FIRST(&volume->inodes), *next; inode; inode = next) {
        next = LIST_NEXT(inode, of_volume);
        if (all || watches_idle(&inode->watches))
            unwatch_locked(inode);
    }
    volume->next_sweep = 2 * volume->watched + FIRST_SWEEP;
}

void inodes_free(struct volume *volume)
{
    sweep_locked(volume, true);
}

int inode_watch_locked(struct volume *volume, struct watch_request *request)
{
    struct inode *inode;
    if (volume->watched >= volume->next_sweep)
        sweep_locked(volume, false);
    int result = inode_get_locked(&inode, volume, &request->status, request->inotify->quota);
    if (result)
        return result;
    if ((result = watches_add(&inode->watches, request)) >= 0) {
        volume->watched += !inode->was_watched;
        inode->was_watched = true;
        if (!inode->is_watched && request->status.st_nlink)
            inode_hold_locked(inode)->is_watched = true;
    }
    inode_put_locked(inode);
    return result;
}

void volume_notify_locked(const struct volume *volume, uint64_t number, uint32_t event,
                          uint32_t cookie, const char *name)
{
    struct inode *inode = volume->watched ? inode_find_locked(volume, number) : NULL;
    if (inode)
        watches_notify(&inode->watches, event, cookie, name, NULL);
}

void directory_notify_locked(const struct volume *volume, uint64_t number, uint32_t event)
{
    char path[PATH_MAX];
    struct stat parent;
    if (volume->watched && !efs_lookup(volume->fs, number, "..", false, &parent) &&
        inode_find_locked(volume, parent.st_ino) && !efs_locate(volume->fs, number, path) && path[0])
        volume_notify_locked(volume, parent.st_ino, event | IN_ISDIR, 0, strrchr(path, '/') + 1);
    volume_notify_locked(volume, number, event | IN_ISDIR, 0, "");
}

void inode_notify(struct inode *inode, uint32_t event)
{
    struct volume *volume = inode->volume;
    if (!volume->watched)
        return;
    mutex_lock(&volume->mutex);
    if (inode->is_directory) {
        directory_notify_locked(volume, inode->number, event);
    } else {
        volume_notify_locked(volume, inode->directory, event, 0, inode->name);
        watches_notify(&inode->watches, event, 0, "", NULL);
    }
    mutex_unlock(&volume->mutex);
}

/* ---- Names that change ----------------------------------------------------------------------- */

void inode_unlinked_locked(struct volume *volume, const struct stat *status, uint64_t directory,
                           const char *name)
{
    struct inode *inode = inode_find_locked(volume, status->st_ino);
    if (!inode)
        return;
    if (inode->directory == directory && !strcmp(inode->name, name))
        inode->directory = 0;
    if (inode->is_directory &&
        inode_get_locked(&inode->old_parent, volume,
                         &(struct stat){.st_ino = directory, .st_mode = S_IFDIR}, inode->payer))
        inode->old_parent = NULL;
    if (inode->is_directory || status->st_nlink == 1)
        unwatch_locked(inode);
}

void inode_named_locked(struct inode *inode, uint64_t directory, const char *name)
{
    if (!inode)
        return;
    inode->directory = directory;
    strcpy(inode->name, name);
}
