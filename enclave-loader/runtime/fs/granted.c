/*
 * A directory that the host has granted. A node is a host handle. The host is asked only for names
 * beneath a directory that is already open, and never to follow a link.
 */
#include "base/log.h"
#include "fs/granted_file.h"
#include "fs/watch/watch.h"

#include <stdlib.h>
#include <string.h>

struct granted {
    struct mount mount;
    char host_path[];
};

#define AT(entry) (int)(entry).directory, (entry).name

static int to_node(int handle, intptr_t *node)
{
    *node = handle;
    return handle < 0 ? handle : 0;
}

static int granted_enter(struct entry entry, intptr_t *node)
{
    int handle = platform_path_open(AT(entry), O_PATH | O_DIRECTORY);
    if (handle < 0 || !platform_file_exposes_host(handle))
        return to_node(handle, node);
    platform_file_close(handle);
    return -EACCES;
}

/* It stays on one file system, so that needs no second look. */
static int granted_leap(struct entry entry, intptr_t *node)
{
    return to_node(platform_path_beneath(AT(entry)), node);
}

static void granted_release(const struct mount *mount UNUSED, intptr_t node)
{
    platform_file_close((int)node);
}

/* This may lie outside the grant. */
static int granted_parent(const struct mount *mount UNUSED, intptr_t node, intptr_t *parent)
{
    return to_node(platform_path_open((int)node, "..", O_PATH | O_DIRECTORY), parent);
}

static int granted_locate(const struct mount *mount, intptr_t node, char path[PATH_MAX])
{
    char root[PATH_MAX];
    int result = platform_file_path((int)node, path);
    if (result && result != -ESTALE)
        return result;
    if (platform_file_path((int)mount->root, root))
        return -ENOENT;
    size_t length = strcmp(root, "/") ? strlen(root) : 0;
    if (strncmp(path, root, length) || (path[length] && path[length] != '/'))
        return -ENOENT;
    memmove(path, path + length, strlen(path + length) + 1);
    return result;
}

static int granted_stat(struct entry entry, struct stat *status)
{
    return hide_mark(platform_path_stat(AT(entry), status), status);
}

static bool may_open(const struct stat *status, int flags)
{
    return S_ISREG(status->st_mode) || S_ISDIR(status->st_mode) ||
           ((flags & O_PATH) && (S_ISFIFO(status->st_mode) || S_ISSOCK(status->st_mode)));
}

/* Fills in the status from the handle, which is closed unless it is returned. */
static int examine(int handle, const struct mount *mount, struct opening *opening)
{
    struct stat *status = &opening->status;
    if (handle < 0)
        return handle;
    bool known = !platform_file_stat(handle, status);
    if (known && may_open(status, opening->flags) &&
        !(opening->for_fifo && S_ISFIFO(status->st_mode) && !is_own_fifo(status)) &&
        (status->st_dev == mount->identity.device || !platform_file_exposes_host(handle)))
        return handle;
    platform_file_close(handle);
    return known && S_ISLNK(status->st_mode) ? -ELOOP : -EACCES;
}

/* Opens the very file that was examined, whatever has its name by then. */
static int pin_and_open(struct entry entry, struct opening *opening)
{
    int pinned = examine(platform_path_open(AT(entry), O_PATH), entry.mount, opening);
    if (pinned < 0)
        return pinned;
    int handle = platform_file_reopen(pinned, opening->flags);
    platform_file_close(pinned);
    return handle;
}

static int open_by_name(struct entry entry, struct opening *opening)
{
    int flags = opening->flags | O_NONBLOCK;
    int handle = flags & O_CREAT ? platform_path_create(AT(entry), flags, opening->mode)
                                 : platform_path_open(AT(entry), flags);
    return examine(handle, entry.mount, opening);
}

/*
 * The host is never asked to open a device, a FIFO or a socket, since merely to open one can act.
 * Where a program could rename one into place, the file is pinned first. Elsewhere that is not
 * worth two more calls: it is tested before and again after. O_NONBLOCK is for that race, and means
 * nothing to the rest.
 */
static int granted_open(struct entry entry, struct opening *opening, struct file **file)
{
    const struct stat *status = &opening->status;
    if (!(opening->flags & O_CREAT) && !may_open(status, opening->flags))
        return -EACCES;
    bool by_name = entry.mount->read_only || (opening->flags & (O_CREAT | O_DIRECTORY | O_PATH));
    int handle = by_name ? open_by_name(entry, opening) : pin_and_open(entry, opening);
    if (handle < 0)
        return handle;
    if (!may_open(status, 0))
        return granted_special_new(file, opening->quota, handle);
    return granted_file_new(file, opening->quota, handle, S_ISDIR(status->st_mode));
}

/* The host makes both of granted_open's tests itself. */
static int granted_open_regular(struct entry entry, const struct opening *opening, struct file **file)
{
    int handle = platform_path_open_regular(AT(entry), opening->flags | O_NONBLOCK);
    return granted_file_new(file, opening->quota, handle, false);
}

static long granted_readlink(struct entry entry, char *target, size_t size)
{
    return platform_path_readlink(AT(entry), target, size);
}

static int granted_access(struct entry entry, int mode)
{
    struct stat status;
    if (mode && !platform_path_stat(AT(entry), &status) && S_ISFIFO(status.st_mode) &&
        !is_own_fifo(&status)) {
        explain("%s is a FIFO of the host's, which no option allows", entry.name);
        return -EACCES;
    }
    return platform_path_access(AT(entry), mode);
}

static int granted_mkdir(struct entry entry, unsigned mode)
{
    return platform_path_mkdir(AT(entry), mode);
}

static int granted_mknod(struct entry entry, unsigned mode)
{
    return platform_path_mknod(AT(entry), S_ISFIFO(mode) ? mode | OWN_FIFO : mode);
}

static int granted_symlink(struct entry entry, const char *target)
{
    return platform_path_symlink(AT(entry), target);
}

static int granted_remove(struct entry entry, bool is_directory)
{
    return platform_path_remove(AT(entry), is_directory);
}

static int granted_rename(struct entry from, struct entry to, unsigned flags)
{
    return platform_path_rename(AT(from), AT(to), flags);
}

static int granted_link(struct entry from, struct entry to)
{
    return platform_path_link(AT(from), AT(to));
}

static int granted_path_change(struct entry entry, const struct change *change)
{
    if (change->what == CHANGE_TIMES)
        return platform_path_set_times(AT(entry), change->times);
    int handle = platform_path_open(AT(entry), O_PATH);
    if (handle < 0)
        return handle;
    int error = granted_change(handle, entry.caller, change);
    platform_file_close(handle);
    return error;
}

static int granted_watch(struct entry entry, struct watch_request *request)
{
    struct stat *status = &request->status;
    int handle = platform_path_open(AT(entry), O_PATH);
    if (handle < 0)
        return handle;
    bool may = !platform_file_stat(handle, status) && !platform_file_exposes_host(handle) &&
               (may_open(status, 0) || S_ISLNK(status->st_mode) || is_own_fifo(status));
    int id = may ? watch_on_host(handle, request) : -EACCES;
    platform_file_close(handle);
    return id;
}

static void granted_unmount(struct mount *mount)
{
    granted_release(mount, mount->root);
}

static const struct mount_ops granted_ops = {
    .type = "grant",
    .stat = granted_stat,
    .open = granted_open,
    .open_regular = granted_open_regular,
    .enter = granted_enter,
    .release = granted_release,
    .readlink = granted_readlink,
    .access = granted_access,
    .leap = granted_leap,
    .parent = granted_parent,
    .locate = granted_locate,
    .watch = granted_watch,
    .mkdir = granted_mkdir,
    .mknod = granted_mknod,
    .symlink = granted_symlink,
    .remove = granted_remove,
    .rename = granted_rename,
    .link = granted_link,
    .change = granted_path_change,
    .sync = granted_sync,
    .unmount = granted_unmount,
};

int granted_new(struct mount **mount, const char *host, bool read_only)
{
    char path[PATH_MAX];
    struct stat status;
    struct granted *granted = NULL;
    int root = platform_path_resolve(host, path);
    if (root < 0)
        return root;
    int error = platform_file_exposes_host(root) ? -EXDEV : platform_file_stat(root, &status);
    if (error || !(granted = malloc(sizeof *granted + strlen(path) + 1))) {
        platform_file_close(root);
        return error ? error : -ENOMEM;
    }
    granted->mount = (struct mount){.ops = &granted_ops,
                                    .root = root,
                                    .identity = identity_of(&status),
                                    .read_only = read_only};
    strcpy(granted->host_path, strcmp(path, "/") ? path : "");
    *mount = &granted->mount;
    return 0;
}

const char *granted_host_path(const struct mount *mount)
{
    return mount->ops == &granted_ops ? ((const struct granted *)mount)->host_path : NULL;
}
