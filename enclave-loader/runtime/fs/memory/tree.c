/*
 * A tree of files in memory, as a mount. A node is a held `struct node`, but for the mount's root,
 * which is the number of a tree in the caller's store.
 */
#include "fs/memory/node.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* An entry while the store is locked. */
struct found {
    const struct caller *caller;
    struct node *directory;
    const char *text;
    struct name *name; /* NULL for "." and for a name that is not there */
    struct node *node; /* NULL for the latter */
};

static struct node *directory_of(struct entry entry)
{
    return (uintptr_t)entry.directory < TREES ? entry.caller->store->roots[entry.directory]
                                              : (struct node *)entry.directory;
}

static int look_up_locked(struct found *found, struct entry entry)
{
    struct node *directory = directory_of(entry);
    bool is_dot = !strcmp(entry.name, ".");
    struct name *name = is_dot ? NULL : name_find_locked(directory, entry.name);
    *found = (struct found){entry.caller, directory, entry.name, name,
                            name ? name->node : is_dot ? directory : NULL};
    return node_allows(directory, entry.caller, X_OK) ? 0 : -EACCES;
}

static int existing(const struct found *found)
{
    return !found->node ? -ENOENT : node_allows(found->node, found->caller, F_OK) ? 0 : -EACCES;
}

/* These two lock the store, on failure too, for `finish` to unlock. */
static int start(struct found *found, struct entry entry)
{
    mutex_lock(&directory_of(entry)->store->mutex);
    return look_up_locked(found, entry);
}

static int start_existing(struct found *found, struct entry entry)
{
    int error = start(found, entry);
    return error ? error : existing(found);
}

static int finish(const struct found *found, int result)
{
    mutex_unlock(&found->directory->store->mutex);
    return result;
}

/* ---- Looking --------------------------------------------------------------------------------- */

static int tree_stat(struct entry entry, struct stat *status)
{
    struct found found;
    int error = start_existing(&found, entry);
    if (found.node == found.directory && node_allows(found.node, entry.caller, F_OK))
        error = 0; /* it is not being searched */
    if (!error)
        node_stat_locked(found.node, status);
    return finish(&found, error);
}

static int tree_enter(struct entry entry, intptr_t *node)
{
    struct found found;
    int error = start_existing(&found, entry);
    if (!error && !S_ISDIR(found.node->status.st_mode))
        error = -ENOTDIR;
    if (!error)
        *node = (intptr_t)node_hold_locked(found.node);
    return finish(&found, error);
}

static void tree_release(const struct mount *mount UNUSED, intptr_t node)
{
    node_put((struct node *)node);
}

static long tree_readlink(struct entry entry, char *target, size_t size)
{
    struct found found;
    int error = start_existing(&found, entry);
    if (error || !S_ISLNK(found.node->status.st_mode))
        return finish(&found, error ? error : -EINVAL);
    size = strnlen(found.node->target, size);
    memcpy(target, found.node->target, size);
    return finish(&found, (int)size);
}

static int tree_access(struct entry entry, int mode)
{
    struct found found;
    int error = start_existing(&found, entry);
    return finish(&found, error                                         ? error
                          : node_allows(found.node, entry.caller, mode) ? 0
                                                                        : -EACCES);
}

static int tree_parent(const struct mount *mount UNUSED, intptr_t node, intptr_t *parent)
{
    struct node *directory = (struct node *)node;
    mutex_lock(&directory->store->mutex);
    *parent = (intptr_t)node_hold_locked(directory->parent ? directory->parent : directory);
    mutex_unlock(&directory->store->mutex);
    return 0;
}

static int locate_locked(const struct node *node, enum tree tree, char path[PATH_MAX])
{
    char *first = path + PATH_MAX - 1;
    int result = node->status.st_nlink ? 0 : -ESTALE;
    for (*first = 0; node->parent; node = node->parent) {
        const struct name *name = LIST_FIRST(&node->names);
        const char *text = name ? name->text : "(deleted)";
        size_t length = strlen(text);
        if ((size_t)(first - path) <= length)
            return -ENAMETOOLONG;
        memcpy(first -= length, text, length);
        *--first = '/';
    }
    memmove(path, first, strlen(first) + 1);
    return node == node->store->roots[tree] ? result : -ENOENT;
}

static int tree_locate(const struct mount *mount, intptr_t node, char path[PATH_MAX])
{
    struct store *store = ((struct node *)node)->store;
    mutex_lock(&store->mutex);
    int result = locate_locked((struct node *)node, (enum tree)mount->root, path);
    mutex_unlock(&store->mutex);
    return result;
}

static int tree_watch(struct entry entry, struct watch_request *request)
{
    struct found found;
    int error = start_existing(&found, entry);
    if (!error && !node_allows(found.node, entry.caller, R_OK))
        error = -EACCES;
    if (!error)
        node_stat_locked(found.node, &request->status);
    return finish(&found, error ? error : watches_add(&found.node->watches, request));
}

/* ---- Changing -------------------------------------------------------------------------------- */

static int may_add(const struct found *found)
{
    return found->node                                          ? -EEXIST
           : !found->directory->status.st_nlink                 ? -ENOENT
           : node_allows(found->directory, found->caller, W_OK) ? 0
                                                                : -EACCES;
}

static int may_remove(const struct found *found, bool as_directory)
{
    const struct stat *directory = &found->directory->status, *status = &found->node->status;
    unsigned user = found->caller->user->uid.files;
    if (!node_allows(found->directory, found->caller, W_OK) ||
        !node_is_of(found->node, found->caller))
        return -EACCES;
    if ((directory->st_mode & S_ISVTX) && user && user != directory->st_uid &&
        user != status->st_uid)
        return -EPERM;
    return as_directory == S_ISDIR(status->st_mode) ? 0 : as_directory ? -ENOTDIR : -EISDIR;
}

static void notify_locked(const struct found *found, const struct node *node, uint32_t event,
                          uint32_t cookie)
{
    watches_notify(&found->directory->watches,
                   event | (S_ISDIR(node->status.st_mode) ? IN_ISDIR : 0), cookie, found->text,
                   node->access);
}

static int add_locked(struct found *found, struct node *node)
{
    if (!(found->name = name_new_locked(found->directory, found->text)))
        return -ENOSPC;
    name_set_locked(found->name, found->node = node);
    watches_notify(&node->watches, IN_ATTRIB, 0, "", NULL);
    notify_locked(found, node, IN_CREATE, 0);
    return 0;
}

static int create_locked(struct found *found, unsigned mode, const char *target)
{
    int error = may_add(found);
    if (error)
        return error;
    struct node *node =
        node_new_locked(found->directory->store, found->directory, found->caller, mode, target);
    error = node ? add_locked(found, node) : -ENOSPC;
    node_put_locked(node);
    return error;
}

static int create(struct entry entry, unsigned mode, const char *target)
{
    struct found found;
    int error = start(&found, entry);
    return finish(&found, error ? error : create_locked(&found, mode, target));
}

static int tree_mkdir(struct entry entry, unsigned mode)
{
    return create(entry, S_IFDIR | mode, "");
}

static int tree_mknod(struct entry entry, unsigned mode)
{
    return create(entry, mode, "");
}

static int tree_symlink(struct entry entry, const char *target)
{
    return create(entry, S_IFLNK | 0777, target);
}

static int open_locked(struct found *found, const struct opening *opening)
{
    if (opening->flags & O_CREAT)
        return quota_has_room(found->directory->store->quota, HOST_FILES, 1)
                   ? create_locked(found, S_IFREG | opening->mode, "")
                   : -ENOSPC;
    int error = existing(found);
    if (error || S_ISLNK(found->node->status.st_mode))
        return error ? error : -ELOOP;
    if ((found->node->status.st_mode ^ opening->status.st_mode) & S_IFMT)
        return -EAGAIN;
    return node_allows(found->node, found->caller, opening_needs(opening)) ? 0 : -EACCES;
}

static int tree_open(struct entry entry, struct opening *opening, struct file **file)
{
    struct found found;
    int error = start(&found, entry);
    if (!error && !(error = open_locked(&found, opening)))
        node_stat_locked(node_hold_locked(found.node), &opening->status);
    if (finish(&found, error))
        return error;
    return node_open(file, found.node, entry.caller->key, opening->flags, opening->quota);
}

static int tree_change(struct entry entry, const struct change *change)
{
    struct found found;
    int error = start_existing(&found, entry);
    if (found.node == found.directory)
        error = 0; /* it is not being searched */
    return finish(&found, error ? error : node_change_locked(found.node, entry.caller, change));
}

static int tree_remove(struct entry entry, bool is_directory)
{
    struct found found;
    int error = start_existing(&found, entry);
    if (error || (error = may_remove(&found, is_directory)) || !TAILQ_EMPTY(&found.node->entries))
        return finish(&found, error ? error : -ENOTEMPTY);
    if (!is_directory)
        watches_notify(&found.node->watches, IN_ATTRIB, 0, "", NULL);
    notify_locked(&found, found.node, IN_DELETE, 0);
    name_set_locked(found.name, NULL);
    return finish(&found, 0);
}

/* Locks the store, on failure too. */
static int start_both(struct found *from, struct entry old, struct found *to, struct entry new)
{
    int error = start_existing(from, old);
    bool apart = old.mount != new.mount || from->directory->store != directory_of(new)->store;
    return apart ? -EXDEV : error ? error : look_up_locked(to, new);
}

static int tree_link(struct entry old, struct entry new)
{
    struct found from, to;
    int error = start_both(&from, old, &to, new);
    if (!error && !(error = may_add(&to)))
        error = S_ISDIR(from.node->status.st_mode) || !node_is_of(from.node, old.caller)
                    ? -EPERM
                    : add_locked(&to, from.node);
    return finish(&from, error);
}

static bool lies_in(const struct node *directory, const struct node *ancestor)
{
    while (directory && directory != ancestor)
        directory = directory->parent;
    return directory;
}

static int may_rename(const struct found *from, const struct found *to, unsigned flags)
{
    bool exchanges = flags & RENAME_EXCHANGE, is_directory = S_ISDIR(from->node->status.st_mode);
    if (to->node ? flags & RENAME_NOREPLACE : exchanges)
        return to->node ? -EEXIST : -ENOENT;
    if (lies_in(to->directory, from->node))
        return -EINVAL;
    if (lies_in(from->directory, to->node))
        return exchanges ? -EINVAL : -ENOTEMPTY;
    if (from->node == to->node)
        return 0;
    int error = may_remove(from, is_directory);
    if (error || !to->node)
        return error ? error : may_add(to);
    error = may_remove(to, exchanges ? S_ISDIR(to->node->status.st_mode) : is_directory);
    return error || exchanges || TAILQ_EMPTY(&to->node->entries) ? error : -ENOTEMPTY;
}

static void notify_move_locked(const struct found *from, const struct found *to)
{
    uint32_t cookie = watch_cookie();
    notify_locked(from, from->node, IN_MOVED_FROM, cookie);
    notify_locked(to, from->node, IN_MOVED_TO, cookie);
    watches_notify(&from->node->watches, IN_MOVE_SELF, 0, "", NULL);
}

static int tree_rename(struct entry old, struct entry new, unsigned flags)
{
    struct found from, to;
    int error = start_both(&from, old, &to, new);
    if (error || (error = may_rename(&from, &to, flags)) || from.node == to.node)
        return finish(&from, error);
    if (!to.name && !(to.name = name_new_locked(to.directory, to.text)))
        return finish(&from, -ENOSPC);

    struct node *other = flags & RENAME_EXCHANGE ? node_hold_locked(to.node) : NULL;
    notify_move_locked(&from, &to);
    if (other)
        notify_move_locked(&to, &from);
    else if (to.node)
        watches_notify(&to.node->watches, IN_ATTRIB, 0, "", NULL);
    name_set_locked(to.name, from.node);
    name_set_locked(from.name, other);
    node_put_locked(other);
    return finish(&from, 0);
}

static const struct mount_ops tree_ops = {
    .type = "tmpfs",
    .stat = tree_stat,
    .open = tree_open,
    .enter = tree_enter,
    .release = tree_release,
    .readlink = tree_readlink,
    .access = tree_access,
    .parent = tree_parent,
    .locate = tree_locate,
    .watch = tree_watch,
    .mkdir = tree_mkdir,
    .mknod = tree_mknod,
    .symlink = tree_symlink,
    .remove = tree_remove,
    .rename = tree_rename,
    .link = tree_link,
    .change = tree_change,
};

int memory_mount(struct mount **mount, const void *tree)
{
    if (!(*mount = malloc(sizeof **mount)))
        return -ENOMEM;
    **mount = (struct mount){.ops = &tree_ops, .root = *(const enum tree *)tree};
    return 0;
}
