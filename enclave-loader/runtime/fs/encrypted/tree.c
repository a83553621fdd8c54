/* The names of an image, as a mount. efs/ knows Linux's rules for them, but not who may do what. */
#include "fs/encrypted/volume.h"

#include <stdio.h>
#include <string.h>

/* An entry while the volume is locked. */
struct found {
    struct volume *volume;
    const struct caller *caller;
    uint64_t directory;
    const char *name;
    bool exists;
    struct stat status;
};

/* The superuser's rights need no look at the directory. */
static int directory_allows(const struct found *found, int wanted)
{
    struct stat status;
    if (!found->caller || !found->caller->user->uid.files)
        return 0;
    int error = volume_stat(found->volume, found->directory, &status);
    return error ? error : caller_may(found->caller, &status, wanted) ? 0 : -EACCES;
}

/* Gives -ENOENT for a name that is not there. "." is not searched for. */
static int look_up_locked(struct found *found, struct entry entry)
{
    struct volume *volume = volume_of(entry.mount);
    *found = (struct found){.volume = volume,
                            .caller = entry.caller,
                            .directory = (uint64_t)entry.directory,
                            .name = entry.name};
    bool is_dot = !strcmp(entry.name, ".");
    int error = is_dot ? efs_stat(volume->fs, found->directory, &found->status)
                       : directory_allows(found, X_OK);
    if (!error && !is_dot)
        error = efs_lookup(volume->fs, found->directory, entry.name, false, &found->status);
    found->status.st_dev = volume->mount.identity.device;
    found->exists = !error;
    return error;
}

/* It locks the volume, on failure too, for `finish` to unlock. */
static int start(struct found *found, struct entry entry)
{
    mutex_lock(&volume_of(entry.mount)->mutex);
    return look_up_locked(found, entry);
}

static int start_change(struct found *found, struct entry entry)
{
    volume_will_change(volume_of(entry.mount));
    return start(found, entry);
}

static int finish(const struct found *found, int result)
{
    mutex_unlock(&found->volume->mutex);
    return result;
}

static bool is_directory(const struct found *found)
{
    return S_ISDIR(found->status.st_mode);
}

/* ---- Looking --------------------------------------------------------------------------------- */

/* Only mounts_add asks about several names at once. */
static int tree_stat(struct entry entry, struct stat *status)
{
    struct found found;
    char first[PATH_MAX];
    const char *slash = strchr(entry.name, '/');
    if (slash) {
        snprintf(first, sizeof first, "%.*s", (int)(slash - entry.name), entry.name);
        int error = tree_stat((struct entry){entry.mount, entry.directory, first, NULL}, status);
        entry = (struct entry){entry.mount, (intptr_t)status->st_ino, slash + 1, NULL};
        return error ? error : tree_stat(entry, status);
    }
    int error = start(&found, entry);
    *status = found.status;
    return finish(&found, error);
}

static int tree_enter(struct entry entry, intptr_t *node)
{
    struct found found;
    int error = start(&found, entry);
    *node = (intptr_t)found.status.st_ino;
    return finish(&found, error ? error : is_directory(&found) ? 0 : -ENOTDIR);
}

static long tree_readlink(struct entry entry, char *target, size_t size)
{
    struct found found;
    int error = start(&found, entry);
    if (error || !S_ISLNK(found.status.st_mode))
        return finish(&found, error ? error : -EINVAL);
    return finish(&found, (int)efs_readlink(found.volume->fs, found.status.st_ino, target, size));
}

static int start_allowed(struct found *found, struct entry entry, int wanted)
{
    int error = start(found, entry);
    return error ? error : caller_may(entry.caller, &found->status, wanted) ? 0 : -EACCES;
}

static int tree_access(struct entry entry, int mode)
{
    struct found found;
    return finish(&found, start_allowed(&found, entry, mode));
}

static int tree_watch(struct entry entry, struct watch_request *request)
{
    struct found found;
    int error = start_allowed(&found, entry, R_OK);
    request->status = found.status;
    return finish(&found, error ? error : inode_watch_locked(found.volume, request));
}

static int tree_parent(const struct mount *mount, intptr_t node, intptr_t *parent)
{
    struct stat status;
    int error = efs_lookup(volume_of(mount)->fs, (uint64_t)node, "..", false, &status);
    if (!error)
        *parent = (intptr_t)status.st_ino;
    return error;
}

/* The node may be another image's, but the walk checks what it finds. */
static int tree_locate(const struct mount *mount, intptr_t node, char path[PATH_MAX])
{
    int error = efs_locate(volume_of(mount)->fs, (uint64_t)node, path);
    if (error == -ESTALE)
        strcpy(path, "/(deleted)");
    return error;
}

/* ---- Making ---------------------------------------------------------------------------------- */

static void notify_locked(const struct found *place, const struct found *file, uint32_t event,
                          uint32_t cookie)
{
    volume_notify_locked(place->volume, place->directory, event | (is_directory(file) ? IN_ISDIR : 0),
                         cookie, place->name);
}

static void notify_self_locked(const struct found *file, uint32_t event)
{
    volume_notify_locked(file->volume, file->status.st_ino, event, 0, "");
}

/* `looked_up` is what the search for the new name gave. */
static int may_add(const struct found *found, int looked_up)
{
    return !looked_up ? -EEXIST : looked_up == -ENOENT ? directory_allows(found, W_OK) : looked_up;
}

static int create_locked(struct found *found, unsigned mode, const char *target)
{
    const struct user *user = found->caller->user;
    const struct efs_new what = {mode, user->uid.files, user->gid.files, target};
    int error =
        efs_make(found->volume->fs, found->directory, found->name, &what, false, &found->status);
    found->status.st_dev = found->volume->mount.identity.device;
    if (!error)
        notify_locked(found, found, IN_CREATE, 0);
    return error;
}

static int create(struct entry entry, unsigned mode, const char *target)
{
    struct found found;
    int looked_up = start_change(&found, entry), error = may_add(&found, looked_up);
    return finish(&found, error ? error : create_locked(&found, mode, target));
}

static int tree_mkdir(struct entry entry, unsigned mode)
{
    return create(entry, S_IFDIR | mode, NULL);
}

static int tree_mknod(struct entry entry, unsigned mode)
{
    return create(entry, mode, NULL);
}

static int tree_symlink(struct entry entry, const char *target)
{
    return create(entry, S_IFLNK | 0777, target);
}

static int start_open(struct found *found, struct entry entry, const struct opening *opening)
{
    if (opening->flags & O_CREAT) {
        int error = may_add(found, start_change(found, entry));
        return error                                             ? error
               : !quota_has_room(opening->quota, HOST_FILES, 1) ? -ENFILE
                                    : create_locked(found, S_IFREG | opening->mode, NULL);
    }
    int error = start(found, entry);
    if (error || S_ISLNK(found->status.st_mode))
        return error ? error : -ELOOP;
    if ((found->status.st_mode ^ opening->status.st_mode) & S_IFMT)
        return -EAGAIN;
    int wanted = opening_needs(opening) | (strcmp(entry.name, ".") ? 0 : X_OK);
    return caller_may(entry.caller, &found->status, wanted) ? 0 : -EACCES;
}

static int tree_open(struct entry entry, struct opening *opening, struct file **file)
{
    struct found found = {0};
    struct inode *inode = NULL;
    int error = start_open(&found, entry, opening);
    if (!error && !(error = inode_get_locked(&inode, found.volume, &found.status, opening->quota))) {
        inode_named_locked(inode, found.directory, found.name);
        opening->status = found.status;
    }
    if (finish(&found, error))
        return error;
    return inode_open(file, inode, found.status.st_mode, opening->flags, opening->quota);
}

/* ---- Attributes ------------------------------------------------------------------------------ */

int volume_change_locked(struct volume *volume, const struct stat *status,
                         const struct caller *caller, const struct change *change)
{
    struct efs_change wanted = {.mode = change->mode, .user = change->user, .group = change->group};
    memcpy(wanted.times, change->times, sizeof wanted.times);
    wanted.what = change->what == CHANGE_MODE    ? EFS_MODE
                  : change->what == CHANGE_TIMES ? EFS_TIMES
                                                 : (change->user == KEEP_ID ? 0 : EFS_USER) |
                                                       (change->group == KEEP_ID ? 0 : EFS_GROUP);
    int error = caller_may_change(caller, status, change);
    if (!error && change->what == CHANGE_MODE && S_ISLNK(status->st_mode))
        error = -EOPNOTSUPP;
    if (error || (error = efs_change(volume->fs, status->st_ino, &wanted, NULL)))
        return error;
    return change->what != CHANGE_TIMES            ? IN_ATTRIB
           : change->times[0].tv_nsec == UTIME_OMIT ? IN_MODIFY
           : change->times[1].tv_nsec == UTIME_OMIT ? IN_ACCESS
                                                    : IN_ATTRIB;
}

static int tree_change(struct entry entry, const struct change *change)
{
    struct found found;
    int event = start_change(&found, entry);
    if (event || (event = volume_change_locked(found.volume, &found.status, entry.caller, change)) < 0)
        return finish(&found, event);
    if (is_directory(&found)) {
        directory_notify_locked(found.volume, found.status.st_ino, (uint32_t)event);
    } else {
        notify_locked(&found, &found, (uint32_t)event, 0);
        notify_self_locked(&found, (uint32_t)event);
    }
    return finish(&found, 0);
}

/* ---- Removing and moving --------------------------------------------------------------------- */

static int may_remove(const struct found *found)
{
    struct stat directory;
    unsigned user = found->caller->user->uid.files;
    int error = user ? volume_stat(found->volume, found->directory, &directory) : 0;
    if (error || !user || !caller_may(found->caller, &directory, W_OK))
        return error || !user ? error : -EACCES;
    bool sticks = (directory.st_mode & S_ISVTX) && user != directory.st_uid;
    return sticks && user != found->status.st_uid ? -EPERM : 0;
}

static void unlinked_locked(const struct found *found)
{
    inode_unlinked_locked(found->volume, &found->status, found->directory, found->name);
}

static int tree_remove(struct entry entry, bool as_directory)
{
    struct found found;
    int error = start_change(&found, entry);
    if (error || (error = may_remove(&found)) ||
        (error = efs_remove(found.volume->fs, found.directory, found.name, as_directory)))
        return finish(&found, error);
    if (!as_directory)
        notify_self_locked(&found, IN_ATTRIB);
    unlinked_locked(&found);
    notify_locked(&found, &found, IN_DELETE, 0);
    return finish(&found, 0);
}

static int tree_link(struct entry old, struct entry new)
{
    struct found from, to = {0};
    if (old.mount != new.mount)
        return -EXDEV;
    int error = start_change(&from, old);
    if (error || (error = may_add(&to, look_up_locked(&to, new))) ||
        (error = efs_link(from.volume->fs, from.status.st_ino, to.directory, to.name, false, NULL)))
        return finish(&from, error);
    notify_self_locked(&from, IN_ATTRIB);
    notify_locked(&to, &from, IN_CREATE, 0);
    return finish(&from, 0);
}

static void moved_locked(const struct found *from, const struct found *to)
{
    uint32_t cookie = watch_cookie();
    notify_locked(from, from, IN_MOVED_FROM, cookie);
    notify_locked(to, from, IN_MOVED_TO, cookie);
    notify_self_locked(from, IN_MOVE_SELF);
    inode_named_locked(inode_find_locked(from->volume, from->status.st_ino), to->directory, to->name);
}

static int tree_rename(struct entry old, struct entry new, unsigned flags)
{
    struct found from, to;
    if (old.mount != new.mount)
        return -EXDEV;
    int error = start_change(&from, old);
    if (error || ((error = look_up_locked(&to, new)) && error != -ENOENT))
        return finish(&from, error);
    if (to.exists && (to.status.st_ino == from.status.st_ino || (flags & RENAME_NOREPLACE)))
        return finish(&from, flags & RENAME_NOREPLACE ? -EEXIST : 0);
    if ((error = may_remove(&from)) || (error = to.exists ? may_remove(&to) : may_add(&to, -ENOENT)) ||
        (error = efs_rename(from.volume->fs, from.directory, from.name, to.directory, to.name, flags)))
        return finish(&from, error);

    moved_locked(&from, &to);
    if (flags & RENAME_EXCHANGE) {
        moved_locked(&to, &from);
    } else if (to.exists) {
        notify_self_locked(&to, IN_ATTRIB | (is_directory(&to) ? IN_ISDIR : 0));
        unlinked_locked(&to);
    }
    return finish(&from, 0);
}

const struct mount_ops encrypted_ops = {
    .type = "occlum-fs",
    .stat = tree_stat,
    .open = tree_open,
    .enter = tree_enter,
    .readlink = tree_readlink,
    .access = tree_access,
    .watch = tree_watch,
    .parent = tree_parent,
    .locate = tree_locate,
    .mkdir = tree_mkdir,
    .mknod = tree_mknod,
    .symlink = tree_symlink,
    .remove = tree_remove,
    .rename = tree_rename,
    .link = tree_link,
    .change = tree_change,
    .sync = volume_sync,
    .unmount = volume_unmount,
};
