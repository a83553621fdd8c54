/* /dev/null and its kin. */
#include "fs/mount.h"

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

static long refuse(struct file *file UNUSED, struct io *io UNUSED)
{
    return -ENOSPC;
}

#define DEVICE(minor, reader, writer)                                                              \
    {                                                                                              \
        MEMORY_MAJOR, minor,                                                                       \
            &(const struct file_ops){                                                              \
                .read = reader, .write = writer, .seek = stay, .stat = device_file_stat,           \
                .maps_zeros = (minor) == 5},                                                       \
            NULL                                                                                   \
    }

const struct device null_device = DEVICE(3, read_nothing, discard),
                    zero_device = DEVICE(5, read_zeros, discard),
                    full_device = DEVICE(7, read_zeros, refuse),
                    random_device = DEVICE(8, read_random, discard),
                    urandom_device = DEVICE(9, read_random, discard);
