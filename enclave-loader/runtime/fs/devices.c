/* /dev/null and its kin. Each is a mount of one file, which lies over any granted /dev. */
#include "fs/mount.h"

#include <stdlib.h>

enum { STEP = 4096, MEMORY_MAJOR = 1 };

/* A long read ends early for a signal, as on Linux. */
static long produce(const struct io *io, bool random)
{
    uint8_t bytes[STEP] = {0};
    long done = 0;
    for (const struct iovec *vector = io->vectors; vector < io->vectors + io->count; vector++) {
        for (size_t at = 0, size; at < vector->iov_len; at += size, done += (long)size) {
            size = vector->iov_len - at < STEP ? vector->iov_len - at : STEP;
            if (done >= STEP && waiter_interrupted(io->waiter))
                return done;
            if (random)
                platform_random(bytes, size);
            if (!platform_copy((char *)vector->iov_base + at, bytes, size))
                return done ? done : -EFAULT;
        }
    }
    return done;
}

static long read_nothing(struct file *file UNUSED, struct io *io UNUSED)
{
    return 0;
}

static long read_zeros(struct file *file UNUSED, struct io *io)
{
    return produce(io, false);
}

static long read_random(struct file *file UNUSED, struct io *io)
{
    return produce(io, true);
}

static long discard(struct file *file UNUSED, struct io *io)
{
    return (long)io_size(io);
}

static long stay(struct file *file UNUSED, int64_t offset UNUSED, int whence UNUSED)
{
    return 0;
}

static int stat_open_device(struct file *file, struct stat *status)
{
    return file->mount->ops->stat((struct entry){file->mount, file->mount->root, "."}, status);
}

#define DEVICE_OPS .write = discard, .seek = stay, .stat = stat_open_device

static const struct device {
    const char *path;
    unsigned minor;
    struct file_ops ops;
} devices[] = {
    {"/dev/null", 3, {DEVICE_OPS, .read = read_nothing}},
    {"/dev/zero", 5, {DEVICE_OPS, .read = read_zeros}},
    {"/dev/random", 8, {DEVICE_OPS, .read = read_random}},
    {"/dev/urandom", 9, {DEVICE_OPS, .read = read_random}},
};

static int device_stat(struct entry entry, struct stat *status)
{
    identity_stat(entry.mount->identity, S_IFCHR | 0666, status);
    status->st_rdev = MEMORY_MAJOR << 8 | devices[entry.directory].minor;
    return 0;
}

static int device_open(struct entry entry, struct opening *opening, struct file **file)
{
    *file = file_new(&devices[entry.directory].ops, sizeof **file, opening->quota, 0);
    return *file ? 0 : -ENFILE;
}

static const struct mount_ops device_ops = {.stat = device_stat, .open = device_open};

int devices_mount(struct mounts *mounts)
{
    int error = 0;
    for (size_t i = 0; i < sizeof devices / sizeof *devices && !error; i++) {
        struct mount *mount = malloc(sizeof *mount);
        if (!mount)
            return -ENOMEM;
        *mount = (struct mount){.ops = &device_ops,
                                .root = (intptr_t)i,
                                .identity = identity_new(),
                                .read_only = true,
                                .is_one_file = true};
        error = mounts_add(mounts, devices[i].path, mount);
    }
    return error;
}
