/* The calls that look at, make, move and remove names. */
#include "fs/fs.h"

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

static int writable(const struct place *place)
{
    return place->entry.mount->read_only ? -EROFS : 0;
}

/* A mount, or a directory on the way to one. To move either would uncover what the mount hides. */
static bool is_point(const struct place *place)
{
    return !strcmp(place->entry.name, ".");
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
    if (!error && (error = writable(place)))
        place_release(place);
    return error;
}

static int find_new(struct place *place, struct path path, bool for_directory)
{
    int error = place_find(place, path, 0);
    if (error)
        return error;
    int refusal = place->slash && !for_directory ? -ENOENT : writable(place);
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

int fs_access(struct path path, int mode)
{
    struct place place;
    int error = mode & ~(R_OK | W_OK | X_OK) ? -EINVAL : find_existing(&place, path, true);
    if (error)
        return error;
    if ((mode & W_OK) && !(S_ISCHR(place.status.st_mode) && place.entry.mount->is_one_file))
        error = writable(&place);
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
    bool may_be_link = ops(&place)->readlink && !is_point(&place);
    return finish(&place, may_be_link ? ops(&place)->readlink(place.entry, target, size) : -EINVAL);
}

int fs_mkdir(struct path path, unsigned mode)
{
    struct place place;
    int error = find_new(&place, path, true);
    return error ? error : (int)finish(&place, ops(&place)->mkdir(place.entry, mode & MODE_BITS));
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
    int error = writable(place);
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
    return error ? error : (int)finish(&place, remove_place(&place, is_directory));
}

/* Both names must be writable, or a read-only file would become writable. */
static int may_join(const struct place *from, const struct place *to)
{
    return writable(from) || writable(to) ? -EROFS : ops(from) != ops(to) ? -EXDEV : 0;
}

static int rename_place(struct place *from, const struct place *to)
{
    int error = from->last != LAST_NAME || to->last != LAST_NAME ? -EBUSY : may_join(from, to);
    if (error || is_point(from) || is_point(to))
        return error ? error : -EBUSY;
    if (from->slash || to->slash) {
        if ((error = place_stat(from)) || !S_ISDIR(from->status.st_mode))
            return error ? error : -ENOTDIR;
    }
    return ops(from)->rename(from->entry, to->entry);
}

int fs_rename(struct path from_path, struct path to_path)
{
    struct place from, to;
    int error = place_find(&from, from_path, 0);
    if (error)
        return error;
    if (!(error = place_find(&to, to_path, 0)))
        error = (int)finish(&to, rename_place(&from, &to));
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

int fs_chmod(struct path path, unsigned mode)
{
    struct place place;
    int error = find_changeable(&place, path, true);
    return error ? error : (int)finish(&place, ops(&place)->chmod(place.entry, mode & MODE_BITS));
}

int fs_fchmod(struct file *file, unsigned mode)
{
    return file->changeable ? FILE_OP(file, chmod, -EPERM, mode & MODE_BITS) : -EROFS;
}

int fs_set_times(struct path path, bool follow, const struct timespec times[2])
{
    struct place place;
    int error = find_changeable(&place, path, follow);
    return error ? error : (int)finish(&place, ops(&place)->set_times(place.entry, times));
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
