/* Mounts of one file that the runtime makes up: a device, a symbolic link or a text. */
#include "fs/mount.h"

#include <stdlib.h>
#include <string.h>

static int single_new(struct mount **mount, const struct mount_ops *ops, const void *subject)
{
    if (!(*mount = malloc(sizeof **mount)))
        return -ENOMEM;
    **mount = (struct mount){.ops = ops,
                             .root = (intptr_t)subject,
                             .identity = identity_new(),
                             .read_only = true,
                             .is_one_file = true};
    return 0;
}

static int device_stat(struct entry entry, struct stat *status)
{
    const struct device *device = (const struct device *)entry.directory;
    identity_stat(entry.mount->identity, S_IFCHR | 0666, status);
    status->st_rdev = device->major << 8 | device->minor;
    return 0;
}

int device_file_stat(struct file *file, struct stat *status)
{
    return device_stat((struct entry){file->mount, file->mount->root, ".", NULL}, status);
}

/* A device is not asked to open for O_PATH, since that may act. */
static int device_open(struct entry entry, struct opening *opening, struct file **file)
{
    static const struct file_ops only_path = {.stat = device_file_stat};
    const struct device *device = (const struct device *)entry.directory;
    const struct file_ops *ops = opening->flags & O_PATH ? &only_path : device->ops;
    if (!ops)
        return device->open(entry.caller, opening, file);
    return (*file = file_new(ops, sizeof **file, opening->quota, 0)) ? 0 : -ENFILE;
}

int device_mount(struct mount **mount, const void *device)
{
    static const struct mount_ops ops = {.stat = device_stat, .open = device_open};
    return single_new(mount, &ops, device);
}

static int link_stat(struct entry entry, struct stat *status)
{
    identity_stat(entry.mount->identity, S_IFLNK | 0777, status);
    status->st_size = (int64_t)strlen((const char *)entry.directory);
    return 0;
}

static long link_read(struct entry entry, char *target, size_t size)
{
    size_t length = strnlen((const char *)entry.directory, size);
    memcpy(target, (const char *)entry.directory, length);
    return (long)length;
}

int link_mount(struct mount **mount, const void *target)
{
    static const struct mount_ops ops = {.stat = link_stat, .readlink = link_read};
    return single_new(mount, &ops, target);
}

static int text_stat(struct entry entry, struct stat *status)
{
    const struct text_source *source = (const struct text_source *)entry.directory;
    struct text text = {0};
    source->write(&text, entry.mount->owner);
    identity_stat(entry.mount->identity, S_IFREG | 0444, status);
    status->st_size = (int64_t)text.size;
    int error = text.error;
    text_clear(&text);
    return error;
}

static int text_open(struct entry entry, struct opening *opening, struct file **file)
{
    const struct text_source *source = (const struct text_source *)entry.directory;
    return text_file_new(file, opening->quota, &opening->status, source->write, NULL,
                         entry.mount->owner, 0);
}

int text_mount(struct mount **mount, const void *source)
{
    static const struct mount_ops ops = {.stat = text_stat, .open = text_open};
    return single_new(mount, &ops, source);
}
