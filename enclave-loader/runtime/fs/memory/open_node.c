/* Open files and directories in memory. */
#include "fs/listing.h"
#include "fs/memory/node.h"

#include <linux/magic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

enum { BLOCK = 4096 };

struct open_node {
    struct listing listing; /* of which only a directory uses more than the file */
    struct node *node;
    uint8_t key[KEY_ID]; /* the opener's, which decides what a directory lists */
    _Atomic int backing; /* 1 more than a handle with the file's own access mode, or 0 */
    int64_t position;    /* these two under the content's mutex */
    bool mapped;
};

#define OWN(file) ((struct open_node *)(file))
#define NODE(file) (OWN(file)->node)

/* Passes `result` on. If that is no error, it stamps the times and tells the watchers. */
static long note(struct file *file, long result, int times, uint32_t event)
{
    struct node *node = NODE(file);
    if (result < 0)
        return result;
    mutex_lock(&node->store->mutex);
    if (times)
        node_touch_locked(node, times);
    if (event)
        node_notify_locked(node, event);
    mutex_unlock(&node->store->mutex);
    return result;
}

static int memory_stat(struct file *file, struct stat *status)
{
    mutex_lock(&NODE(file)->store->mutex);
    node_stat_locked(NODE(file), status);
    mutex_unlock(&NODE(file)->store->mutex);
    return 0;
}

static int memory_statfs(struct file *file, struct statfs *status)
{
    const struct quota *quota = NODE(file)->store->quota;
    status->f_type = TMPFS_MAGIC;
    status->f_files = status->f_blocks = (uint64_t)quota->limit[MEMORY] / BLOCK;
    status->f_ffree = status->f_bavail = status->f_bfree =
        (uint64_t)quota_room(quota, MEMORY) / BLOCK;
    return 0;
}

static int memory_sync(struct file *file UNUSED, bool only_data UNUSED)
{
    return 0;
}

static int memory_advise(struct file *file UNUSED, int64_t offset UNUSED, int64_t size, int advice)
{
    return size < 0 || (unsigned)advice > POSIX_FADV_NOREUSE ? -EINVAL : 0;
}

static int memory_change(struct file *file, const struct caller *caller,
                         const struct change *change)
{
    mutex_lock(&NODE(file)->store->mutex);
    int error = node_change_locked(NODE(file), caller, change);
    mutex_unlock(&NODE(file)->store->mutex);
    return error;
}

static int memory_allow(struct file *file, const uint8_t key[KEY_ID], const uint8_t added[KEY_ID])
{
    mutex_lock(&NODE(file)->store->mutex);
    int error = NODE(file)->access ? access_list_add(NODE(file)->access, key, added) : -EINVAL;
    mutex_unlock(&NODE(file)->store->mutex);
    return error;
}

static int memory_open_again(struct file *file, int flags, struct quota *quota, struct file **copy)
{
    mutex_lock(&NODE(file)->store->mutex);
    node_hold_locked(NODE(file));
    mutex_unlock(&NODE(file)->store->mutex);
    return node_open(copy, NODE(file), OWN(file)->key, flags, quota);
}

/* For an exec by a descriptor. */
static int path_reopen(struct file *file, struct quota *quota, struct file **copy)
{
    return S_ISREG(file->mode) ? memory_open_again(file, O_RDONLY, quota, copy) : -EACCES;
}

static void path_close(struct file *file)
{
    node_put(NODE(file));
}

#define PATH_OPS .stat = memory_stat, .statfs = memory_statfs, .change = memory_change
#define OPEN_OPS                                                                                   \
    PATH_OPS, .sync = memory_sync, .advise = memory_advise, .allow = memory_allow,                 \
              .takes_locks = true

static const struct file_ops path_ops = {PATH_OPS, .reopen = path_reopen, .close = path_close};

/* ---- Directories ----------------------------------------------------------------------------- */

static const struct name *next_name_locked(struct open_node *own, int64_t position)
{
    struct name *name = own->node->last_listed;
    if (!name || name->position > position)
        name = TAILQ_FIRST(&own->node->entries);
    while (name && (name->position < position ||
                    (name->node->access && !access_list_has(name->node->access, own->key))))
        name = TAILQ_NEXT(name, in_directory);
    return own->node->last_listed = name;
}

/* A root lists what is mounted in it first. */
static int find_entry(struct listing *listing, struct listed *entry)
{
    struct node *directory = NODE(listing);
    int64_t first;
    mutex_lock(&directory->store->mutex);
    bool is_root = !directory->parent;
    mutex_unlock(&directory->store->mutex);
    if (listing_find_point(is_root ? listing->file.mount->point : NULL, entry, &first))
        return 1;
    mutex_lock(&directory->store->mutex);
    const struct name *name = next_name_locked(OWN(listing), entry->position - first);
    if (name) {
        entry->position = first + name->position;
        entry->inode = name->node->status.st_ino;
        entry->mode = name->node->status.st_mode;
        strcpy(entry->name, name->text);
    }
    mutex_unlock(&directory->store->mutex);
    return name != NULL;
}

static long directory_list(struct file *file, void *entries, unsigned size)
{
    struct stat status;
    memory_stat(file, &status);
    return note(file, status.st_nlink ? listing_list(file, entries, size) : -ENOENT, ACCESSED,
                IN_ACCESS);
}

static void directory_close(struct file *file)
{
    note(file, 0, 0, IN_CLOSE_NOWRITE);
    path_close(file);
}

static const struct file_ops directory_ops = {OPEN_OPS, .list = directory_list,
                                              .seek = listing_seek, .close = directory_close};

/* ---- Regular files --------------------------------------------------------------------------- */

static long regular_read(struct file *file, struct io *io)
{
    long done = content_read(&NODE(file)->content, io, &OWN(file)->position);
    return note(file, done, ACCESSED, done ? IN_ACCESS : 0);
}

static long regular_write(struct file *file, struct io *io)
{
    long done =
        content_write(&NODE(file)->content, io, &OWN(file)->position, file->flags & O_APPEND);
    return done ? note(file, done, MODIFIED | CHANGED, IN_MODIFY) : 0;
}

static long regular_seek(struct file *file, int64_t offset, int whence)
{
    return content_seek(&NODE(file)->content, offset, whence, &OWN(file)->position);
}

static int regular_truncate(struct file *file, int64_t size)
{
    return (int)note(file, content_truncate(&NODE(file)->content, size), MODIFIED | CHANGED,
                     IN_MODIFY);
}

static int regular_allocate(struct file *file, const struct waiter *waiter UNUSED, int mode,
                            int64_t offset, int64_t size)
{
    return (int)note(file, content_allocate(&NODE(file)->content, mode, offset, size),
                     MODIFIED | CHANGED, IN_MODIFY);
}

static int regular_query(struct file *file, unsigned request, void *answer)
{
    if (request != FIONREAD)
        return -ENOTTY;
    *(int *)answer = (int)(NODE(file)->content.size - regular_seek(file, 0, SEEK_CUR));
    return 0;
}

static int regular_seals(struct file *file, bool add, unsigned seals)
{
    if (add && !file_writable(file))
        return -EPERM;
    return platform_file_seals(NODE(file)->content.handle, add, seals);
}

/* The host then refuses a mapping, and a later mprotect, that the access mode does not allow. */
static int regular_backing(struct file *file, bool shared UNUSED)
{
    int known = OWN(file)->backing;
    if (known)
        return known - 1;
    int handle = platform_file_reopen(NODE(file)->content.handle, file->flags & O_ACCMODE);
    if (handle < 0 || atomic_compare_exchange_strong(&OWN(file)->backing, &known, handle + 1))
        return handle;
    platform_file_close(handle);
    return known - 1;
}

static int regular_map(struct file *file)
{
    return (int)note(file, content_map(&NODE(file)->content, &OWN(file)->mapped), ACCESSED, 0);
}

static void regular_close(struct file *file)
{
    struct stat status;
    memory_stat(file, &status);
    if (OWN(file)->backing)
        platform_file_close(OWN(file)->backing - 1);
    content_close(&NODE(file)->content, OWN(file)->mapped, status.st_nlink);
    note(file, 0, 0, file_writable(file) ? IN_CLOSE_WRITE : IN_CLOSE_NOWRITE);
    path_close(file);
}

static const struct file_ops regular_ops = {
    OPEN_OPS,
    .read = regular_read,
    .write = regular_write,
    .seek = regular_seek,
    .truncate = regular_truncate,
    .allocate = regular_allocate,
    .query = regular_query,
    .seals = regular_seals,
    .backing = regular_backing,
    .map = regular_map,
    .open_again = memory_open_again,
    .close = regular_close,
};

int node_open(struct file **file, struct node *node, const uint8_t key[KEY_ID], int flags,
              struct quota *quota)
{
    struct open_node *own = file_new(&path_ops, sizeof *own, quota, flags & O_ACCMODE);
    if (!own) {
        node_put(node);
        return -ENFILE;
    }
    *file = &own->listing.file;
    own->node = node;
    own->listing.find = find_entry;
    memcpy(own->key, key, KEY_ID);
    (*file)->node = (intptr_t)node;
    (*file)->access = node->access;
    mutex_lock(&node->store->mutex);
    own->listing.parent_inode = node->parent ? node->parent->status.st_ino : 0;
    (*file)->identity = identity_of(&node->status);
    unsigned mode = (*file)->mode = node->status.st_mode;
    mutex_unlock(&node->store->mutex);
    if (flags & O_PATH)
        return 0;

    int error = S_ISREG(mode) ? content_open(&node->content) : S_ISDIR(mode) ? 0 : -ENXIO;
    if (!error) {
        (*file)->ops = S_ISREG(mode) ? &regular_ops : &directory_ops;
        note(*file, 0, 0, IN_OPEN);
        error = S_ISREG(mode) && (flags & O_TRUNC) ? regular_truncate(*file, 0) : 0;
    }
    if (error)
        file_put(*file);
    return error;
}

int memory_file_new(struct file **file, const struct caller *caller, const char *name,
                    bool sealable, struct quota *quota)
{
    char path[PATH_MAX];
    mutex_lock(&caller->store->mutex);
    struct node *node = node_new_locked(caller->store, NULL, caller, S_IFREG | 0777, "");
    mutex_unlock(&caller->store->mutex);
    if (!node)
        return -ENOMEM;
    node->content.sealable = sealable;
    int error = node_open(file, node, caller->key, O_RDWR, quota);
    if (error)
        return error;
    snprintf(path, sizeof path, "/memfd:%s", name);
    (*file)->flags |= LARGE_FILE;
    (*file)->changeable = true;
    (*file)->path = strdup(path);
    return 0;
}
