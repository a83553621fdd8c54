/*
 * From a program's path to a place on the host, which is always beneath a granted directory.
 *
 * The host is only ever asked for one name in a directory that is already open, never for "..",
 * and never to follow a link. ".." and links rewrite the path, and the walk starts again from the
 * root. So no race with a rename or a new link can lead it out.
 */
#include "syscalls/calls.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { MAX_LINKS = 40, MAX_STEPS = 8192, REST = 2 * PATH_MAX, AGAIN = 1 };

void place_release(const struct place *place)
{
    if (place->owns_directory)
        close(place->directory);
}

static void enter(struct place *place, int directory, bool owned, const struct grant *grant)
{
    place_release(place);
    place->directory = directory;
    place->owns_directory = owned;
    place->grant = grant;
}

/* Replaces what is left to walk by "first/second" and `tail`, which may lie in it. */
static int rewrite(char rest[REST], const char *first, const char *second, const char *tail)
{
    char joined[REST];
    int length = snprintf(joined, REST, "%s/%s%s", first, second, tail);
    if (length >= REST)
        return -ENAMETOOLONG;
    memcpy(rest, joined, (size_t)length + 1);
    return AGAIN;
}

/* Returns 0 if the place's name is no link. */
static int expand_link(struct place *place, char rest[REST], const char *tail, int *links)
{
    char target[PATH_MAX];
    ssize_t length = readlinkat(place->directory, place->name, target, sizeof target - 1);
    if (length <= 0)
        return 0;
    if (++*links > MAX_LINKS)
        return -ELOOP;
    target[length] = 0;
    *strrchr(place->path, '/') = 0;
    return rewrite(rest, target[0] == '/' ? "" : place->path, target, tail);
}

/* Enters the place's name, which has more after it. */
static int descend(struct place *place, const occlum_runtime *runtime, char rest[REST],
                   const char *tail, int *links)
{
    int next = openat(place->directory, place->name, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (next >= 0) {
        enter(place, next, true, place->grant);
        return exposes_host(next) ? -EACCES : 0;
    }
    int error = -errno;
    if (leads_to_grant(runtime, place->path)) {
        enter(place, -1, false, NULL);
        return 0;
    }
    int expanded = expand_link(place, rest, tail, links);
    return expanded ? expanded : error;
}

/* Walks `rest` from the root. Returns 0, a negative errno, or AGAIN if it has rewritten `rest`. */
static int walk(struct place *place, const occlum_runtime *runtime, char rest[REST], bool follow,
                int *links, int *steps)
{
    const struct grant *grant = grant_at(runtime, "");
    enter(place, grant ? grant->directory : -1, false, grant);
    place->path[0] = 0;
    size_t used = 0;
    for (const char *tail = rest; *(tail += strspn(tail, "/"));) {
        const char *name = tail;
        size_t length = strcspn(name, "/");
        tail += length;
        bool last = !tail[strspn(tail, "/")];
        if (++*steps > MAX_STEPS) /* a walk cannot be interrupted, so it must be short */
            return -ELOOP;
        if (length == 1 && name[0] == '.')
            continue;
        if (length == 2 && !memcmp(name, "..", 2)) {
            if (used)
                *strrchr(place->path, '/') = 0;
            return rewrite(rest, place->path, ".", tail);
        }
        if (length > NAME_MAX || used + length + 2 > PATH_MAX)
            return -ENAMETOOLONG;
        place->name = place->path + used + 1;
        used += (size_t)sprintf(place->path + used, "/%.*s", (int)length, name);

        if ((grant = grant_at(runtime, place->path))) {
            enter(place, grant->directory, false, grant);
            if (!grant->device)
                continue;
            place->name = grant->device;
            return *tail ? -ENOTDIR : 0;
        }
        if (place->directory < 0) {
            if (!leads_to_grant(runtime, place->path))
                return -ENOENT;
        } else if (last && !leads_to_grant(runtime, place->path)) {
            place->must_be_directory = *tail;
            return follow || *tail ? expand_link(place, rest, tail, links) : 0;
        } else {
            int result = descend(place, runtime, rest, tail, links);
            if (result)
                return result;
        }
    }
    place->name = ".";
    return 0;
}

static int make_absolute(char rest[REST], struct process *process, int from, const char *path)
{
    int result;
    if (path[0] == '/')
        return rewrite(rest, "", path, "");
    if (from == AT_FDCWD) {
        mutex_lock(&process->files_lock);
        result = rewrite(rest, process->cwd, path, "");
        mutex_unlock(&process->files_lock);
        return result;
    }
    struct file *directory = descriptor_get(process, from);
    if (!directory)
        return -EBADF;
    result =
        directory->kind == FILE_DIRECTORY ? rewrite(rest, directory->path, path, "") : -ENOTDIR;
    file_put(directory);
    return result;
}

/* On success the caller must release the place. */
int place_find(struct place *place, struct process *process, int from, const char *path,
               bool follow)
{
    char rest[REST];
    int links = 0, steps = 0, result = path[0] ? make_absolute(rest, process, from, path) : -ENOENT;
    place->owns_directory = false;
    while (result == AGAIN) {
        place->must_be_directory = false;
        result = walk(place, process->runtime, rest, follow, &links, &steps);
    }
    struct stat status;
    if (!result && place->must_be_directory && !place_stat(place, &status) &&
        !S_ISDIR(status.st_mode))
        result = -ENOTDIR;
    if (result)
        place_release(place);
    return result;
}

int place_stat(const struct place *place, struct stat *status)
{
    *status = (struct stat){.st_mode = S_IFDIR | 0555, .st_nlink = 1, .st_blksize = PAGE};
    if (place->directory < 0)
        return 0;
    return (int)host(fstatat(place->directory, place->name, status, AT_SYMLINK_NOFOLLOW));
}

static bool is_plain(const struct stat *status)
{
    return S_ISREG(status->st_mode) || S_ISDIR(status->st_mode);
}

/*
 * Returns a host descriptor. Devices, FIFOs and sockets in a granted directory cannot be opened.
 * That is tested before, since merely to open a device can act, and again after, against a race.
 */
static int open_place(const struct place *place, int flags, unsigned mode, struct stat *status)
{
    const struct grant *grant = place->grant;
    bool writes = (flags & O_ACCMODE) != O_RDONLY || (flags & O_TRUNC);
    int missing = place_stat(place, status);
    if (!missing && (flags & (O_CREAT | O_EXCL)) == (O_CREAT | O_EXCL))
        return -EEXIST;
    if (!missing && !grant->device && !is_plain(status))
        return S_ISLNK(status->st_mode) ? -ELOOP : -EACCES;
    if (missing && (!(flags & O_CREAT) || place->must_be_directory))
        return flags & O_CREAT ? -EISDIR : missing;
    if (grant->read_only && !grant->device && (writes || missing))
        return -EROFS;
    if (grant->read_only)
        flags &= ~O_CREAT;

    int file = openat(place->directory, place->name,
                      flags | O_NOFOLLOW | O_NOCTTY | O_CLOEXEC | O_NONBLOCK, mode);
    if (file < 0)
        return -errno;
    if (fstat(file, status) || (!grant->device && (!is_plain(status) || exposes_host(file)))) {
        close(file);
        return -EACCES;
    }
    if (!(flags & O_NONBLOCK))
        fcntl(file, F_SETFL, flags);
    return file;
}

int file_open(struct file **result, struct process *process, int from, const char *path, int flags,
              unsigned mode)
{
    const int passed = O_ACCMODE | O_CREAT | O_EXCL | O_TRUNC | O_APPEND | O_NONBLOCK |
                       O_DIRECTORY | O_SYNC | O_DSYNC | O_PATH;
    if ((flags & O_TMPFILE) == O_TMPFILE)
        return -EOPNOTSUPP;
    bool follow = !(flags & O_NOFOLLOW) && (flags & (O_CREAT | O_EXCL)) != (O_CREAT | O_EXCL);
    struct place place;
    struct stat status = {.st_mode = S_IFDIR};
    int error = place_find(&place, process, from, path, follow), opened = -1;
    if (error)
        return error;
    if (place.directory < 0)
        error = flags & (O_ACCMODE | O_CREAT) ? -EISDIR : 0;
    else if ((opened = open_place(&place, flags & passed, mode & 0777 & ~process->umask, &status)) <
             0)
        error = opened;
    place_release(&place);
    if (error)
        return error;

    enum file_kind kind = S_ISREG(status.st_mode)   ? FILE_REGULAR
                          : S_ISDIR(status.st_mode) ? FILE_DIRECTORY
                                                    : FILE_STREAM;
    struct file *file = file_new(process, kind, opened);
    if (!file)
        return -ENFILE;
    file->changeable = place.grant && !place.grant->read_only;
    if (kind == FILE_DIRECTORY && !(file->path = strdup(place.path))) {
        file_put(file);
        return -ENOMEM;
    }
    *result = file;
    return 0;
}

int change_directory(struct process *process, int from, const char *path)
{
    struct file *directory;
    int error = file_open(&directory, process, from, path, O_PATH | O_DIRECTORY, 0);
    if (error)
        return error;
    mutex_lock(&process->files_lock);
    char *old = process->cwd;
    process->cwd = directory->path;
    directory->path = old;
    mutex_unlock(&process->files_lock);
    file_put(directory);
    return 0;
}
