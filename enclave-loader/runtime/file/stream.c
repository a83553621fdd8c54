#include "file/stream.h"

#include "file/host_file.h"

/* The host shares these flags, and may change them. */
static int stream_get_flags(struct file *file)
{
    return platform_file_flags(host_file_handle(file));
}

/* A log that the host appends to stays whole. For the same reason there is no `truncate`. */
static int stream_set_flag(struct file *file, int flag, bool on)
{
    return flag == O_APPEND ? 0 : host_file_set_flag(file, flag, on);
}

static const struct file_ops stream_ops = {
    HOST_FILE_OPS,
    .read = host_stream_read,
    .write = host_stream_write,
    .write_from = host_stream_write_from,
    .seek = host_file_seek,
    .sync = host_file_sync,
    .get_flags = stream_get_flags,
    .set_flag = stream_set_flag,
    .readiness = host_file_handle,
};

int stream_from_host(struct file **file, struct quota *quota, int descriptor)
{
    int flags = platform_file_flags(descriptor);
    return host_file_new(file, &stream_ops, sizeof(struct host_file), quota, flags,
                         platform_file_duplicate(descriptor));
}

static const struct file_ops eventfd_ops = {
    HOST_FILE_OPS,
    .kind = "anon_inode:[eventfd]",
    .read = host_stream_read,
    .write = host_stream_write,
    .write_from = host_stream_write_from,
    .seek = host_file_seek,
    .set_flag = host_file_set_flag,
    .readiness = host_file_handle,
};

int stream_eventfd(struct file **file, struct quota *quota, unsigned value, int flags)
{
    return host_file_new(file, &eventfd_ops, sizeof(struct host_file), quota,
                         O_RDWR | (flags & O_NONBLOCK), platform_eventfd(value, flags));
}
