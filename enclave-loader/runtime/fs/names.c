/* The calls that look at, make, move and remove names. */
#include "fs/fs.h"
#include "fs/watch/watch.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

static long finish(struct place *place, long result)
{
    place_release(place);
    return result;
}

static const struct mount_ops *ops(const struct place *place)
{
    return place->entry.mount->ops;
}

/* A mount, or a directory on the way to one. To move either would uncover what the mount hides. */
static bool is_point(const struct place *place)
{
    return !strcmp(place->entry.name, ".");
}

static bool is_on_host(const struct place *place)
{
    return granted_host_path(place->entry.mount);
}

static int find_existing(struct place *place, struct path path, bool follow)
{
    int error = place_find(place, path, follow ? FOLLOW : LOOK_UP);
    if (!error && (error = place_stat(place)))
        place_release(place);
    return error;
}

static int find_changeable(struct place *place, struct path path, bool follow)
{
    int error = find_existing(place, path, follow);
    if (!error && (error = place_writable(place)))
        place_release(place);
    return error;
}

static int find_new(struct place *place, struct path path, bool for_directory)
{
    int error = place_find(place, path, 0);
    if (error)
        return error;
    int refusal = place->slash && !for_directory ? -ENOENT : place_writable(place);
    if (!refusal && !is_point(place))
        return 0;
    error = place_stat(place);
    return (int)finish(place, !error ? -EEXIST : error == -ENOENT && refusal ? refusal : error);
}

int fs_stat(struct path path, bool follow, struct stat *status)
{
    struct place place;
    int error = find_existing(&place, path, follow);
    if (error)
        return error;
    *status = place.status;
    return (int)finish(&place, 0);
}

int fs_access(struct path path, bool follow, int mode)
{
    struct place place;
    int error = mode & ~(R_OK | W_OK | X_OK) ? -EINVAL : find_existing(&place, path, follow);
    if (error)
        return error;
    if ((mode & W_OK) && !(S_ISCHR(place.status.st_mode) && !is_on_host(&place)))
        error = place_writable(&place);
    if (!error && ops(&place)->access)
        error = ops(&place)->access(place.entry, mode);
    else if (!error && (mode & ~(place.status.st_mode >> 6)))
        error = -EACCES;
    return (int)finish(&place, error);
}

long fs_readlink(struct path path, char *target, size_t size)
{
    struct place place;
    int error = place_find(&place, path, LOOK_UP);
    if (error)
        return error;
    bool may_be_link =
        ops(&place)->readlink && (!is_point(&place) || place.entry.mount->is_one_file);
    return finish(&place, may_be_link ? ops(&place)->readlink(place.entry, target, size) : -EINVAL);
}

int fs_mkdir(struct path path, unsigned mode)
{
    struct place place;
    int error = find_new(&place, path, true);
    return error ? error : (int)finish(&place, ops(&place)->mkdir(place.entry, mode & MODE_BITS));
}

int fs_mknod(struct path path, unsigned mode)
{
    struct place place;
    unsigned type = mode & S_IFMT ? mode & S_IFMT : S_IFREG;
    if (!S_ISREG(type) && !S_ISFIFO(type) && !S_ISSOCK(type))
        return S_ISCHR(type) || S_ISBLK(type) || S_ISDIR(type) ? -EPERM : -EINVAL;
    int error = find_new(&place, path, false);
    return error ? error
                 : (int)finish(&place, ops(&place)->mknod(place.entry, type | (mode & MODE_BITS)));
}

int fs_symlink(struct path path, const char *target)
{
    struct place place;
    int error = target[0] ? find_new(&place, path, false) : -ENOENT;
    return error ? error : (int)finish(&place, ops(&place)->symlink(place.entry, target));
}

static int remove_place(struct place *place, bool is_directory)
{
    static const int rmdir_errors[] = {
        [LAST_DOT] = -EINVAL, [LAST_DOTS] = -ENOTEMPTY, [LAST_ROOT] = -EBUSY};
    if (place->last != LAST_NAME)
        return is_directory ? rmdir_errors[place->last] : -EISDIR;
    int error = place_writable(place);
    if (error || is_point(place))
        return error ? error : is_directory || place->entry.mount->is_one_file ? -EBUSY : -EISDIR;
    if (is_directory || !place->slash)
        return ops(place)->remove(place->entry, is_directory);
    error = place_stat(place);
    return error ? error : S_ISDIR(place->status.st_mode) ? -EISDIR : -ENOTDIR;
}

int fs_remove(struct path path, bool is_directory)
{
    struct place place;
    int error = place_find(&place, path, 0);
    if (error)
        return error;
    bool watched = is_directory && is_on_host(&place) && watches_before_move(path.mounts, true);
    error = remove_place(&place, is_directory);
    watches_after_move(watched, path.mounts, place.path, NULL, false);
    return (int)finish(&place, error);
}

/* Both names must be writable, or a read-only file would become writable. */
static int may_join(const struct place *from, const struct place *to)
{
    return place_writable(from) || place_writable(to) ? -EROFS : ops(from) != ops(to) ? -EXDEV : 0;
}

static int rename_place(struct place *from, const struct place *to, unsigned flags)
{
    int error = from->last != LAST_NAME || to->last != LAST_NAME ? -EBUSY : may_join(from, to);
    if (error || is_point(from) || is_point(to))
        return error ? error : -EBUSY;
    if (from->slash || to->slash) {
        if ((error = place_stat(from)) || !S_ISDIR(from->status.st_mode))
            return error ? error : -ENOTDIR;
    }
    bool watched = is_on_host(from) && watches_before_move(from->mounts, false);
    error = ops(from)->rename(from->entry, to->entry, flags);
    watches_after_move(watched, from->mounts, from->path, error ? NULL : to->path,
                       flags & RENAME_EXCHANGE);
    return error;
}

int fs_rename(struct path from_path, struct path to_path, unsigned flags)
{
    struct place from, to;
    bool known = !flags || flags == RENAME_NOREPLACE || flags == RENAME_EXCHANGE;
    int error = known ? place_find(&from, from_path, 0) : -EINVAL;
    if (error)
        return error;
    if (!(error = place_find(&to, to_path, 0)))
        error = (int)finish(&to, rename_place(&from, &to, flags));
    return (int)finish(&from, error);
}

int fs_link(struct path from_path, struct path to_path, bool follow)
{
    struct place from, to;
    int error = find_existing(&from, from_path, follow);
    if (error)
        return error;
    if (!(error = find_new(&to, to_path, false))) {
        error = may_join(&from, &to);
        error = (int)finish(&to, error ? error : ops(&from)->link(from.entry, to.entry));
    }
    return (int)finish(&from, error);
}

static struct change within_bounds(const struct change *change)
{
    struct change bounded = *change;
    bounded.mode &= MODE_BITS;
    return bounded;
}

/*
 * libc changes a mode without following a link by way of /proc/self/fd and O_PATH. Such a
 * descriptor has no right to give, so the file is looked for in the view. A failure releases the
 * place.
 */
static int find_by_own_path(struct place *place, struct path path)
{
    struct file *file = file_hold((struct file *)place->entry.directory);
    place_release(place);
    path.text = file->path;
    int error = file->mount && file->path ? find_changeable(place, path, false) : -EACCES;
    if (!error && !identity_equal(identity_of(&place->status), file_identity(file)))
        error = (int)finish(place, -EACCES);
    file_put(file);
    return error;
}

int fs_change(struct path path, bool follow, const struct change *change)
{
    struct place place;
    const struct change bounded = within_bounds(change);
    int error = find_changeable(&place, path, follow);
    if (!error && place.entry.mount == &reopened &&
        (((struct file *)place.entry.directory)->flags & O_PATH))
        error = find_by_own_path(&place, path);
    return error ? error : (int)finish(&place, ops(&place)->change(place.entry, &bounded));
}

int fs_change_file(struct file *file, const struct caller *caller, const struct change *change)
{
    const struct change bounded = within_bounds(change);
    return file->changeable ? FILE_OP(file, change, -EPERM, caller, &bounded) : -EROFS;
}

int fs_watch(struct path path, struct file *inotify, uint32_t mask)
{
    enum { HOW = IN_DONT_FOLLOW | IN_ONLYDIR, BOTH = IN_MASK_ADD | IN_MASK_CREATE };
    const uint32_t known = IN_ALL_EVENTS | IN_UNMOUNT | IN_Q_OVERFLOW | IN_IGNORED | HOW | BOTH |
                           IN_EXCL_UNLINK | IN_ISDIR | IN_ONESHOT;
    struct place place;
    if (!mask || (mask & ~known) || (mask & BOTH) == BOTH || !is_inotify(inotify))
        return -EINVAL;
    int error = find_existing(&place, path, !(mask & IN_DONT_FOLLOW));
    if (error)
        return error;
    struct watch_request request = {inotify, mask & ~HOW, path.caller->key, place.path,
                                    place.status};
    return (int)finish(&place, (mask & IN_ONLYDIR) && !S_ISDIR(place.status.st_mode) ? -ENOTDIR
                               : ops(&place)->watch ? ops(&place)->watch(place.entry, &request)
                               : place.entry.mount == &reopened ? -EACCES
                                                                : watch_nothing(&request));
}

int fs_canonical(struct path path, char canonical[PATH_MAX])
{
    struct place place;
    int error = place_find(&place, path, FOLLOW);
    if (error)
        return error;
    strcpy(canonical, place.path[0] ? place.path : "/");
    return (int)finish(&place, place.removed ? -ENOENT : 0);
}
