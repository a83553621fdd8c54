/* One regular file that the host has granted. Its node is a handle that was opened with O_PATH. */
#include "fs/granted_file.h"
#include "fs/watch/watch.h"

#include <stdlib.h>

static int one_stat(struct entry entry, struct stat *status)
{
    return platform_file_stat((int)entry.directory, status);
}

static int one_open(struct entry entry, struct opening *opening, struct file **file)
{
    int flags = opening->flags & ~O_DIRECTORY;
    return granted_file_new(file, opening->quota, platform_file_reopen((int)entry.directory, flags),
                            false);
}

static int one_access(struct entry entry, int mode)
{
    return platform_file_access((int)entry.directory, mode);
}

static int one_change(struct entry entry, const struct change *change)
{
    return granted_change((int)entry.directory, entry.caller, change);
}

static int one_watch(struct entry entry, struct watch_request *request)
{
    return watch_on_host((int)entry.directory, request);
}

static void one_unmount(struct mount *mount)
{
    platform_file_close((int)mount->root);
}

static const struct mount_ops one_ops = {
    .type = "grant",
    .stat = one_stat,
    .open = one_open,
    .access = one_access,
    .watch = one_watch,
    .change = one_change,
    .sync = granted_sync,
    .unmount = one_unmount,
};

int granted_one_new(struct mount **mount, const char *host, bool read_only)
{
    struct stat status;
    int handle = platform_open(host, O_PATH);
    if (handle < 0)
        return handle;
    int error = platform_file_exposes_host(handle) ? -EXDEV : platform_file_stat(handle, &status);
    if (!error && !S_ISREG(status.st_mode))
        error = S_ISDIR(status.st_mode) ? -EISDIR : -ENODEV;
    if (error || !(*mount = malloc(sizeof **mount))) {
        platform_file_close(handle);
        return error ? error : -ENOMEM;
    }
    **mount = (struct mount){.ops = &one_ops,
                             .root = handle,
                             .identity = identity_of(&status),
                             .read_only = read_only,
                             .is_one_file = true};
    return 0;
}
