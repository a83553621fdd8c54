#include "file/host_file.h"

int host_file_new(struct file **file, const struct file_ops *ops, size_t size, struct quota *quota,
                  int flags, int handle)
{
    if (handle < 0)
        return handle;
    struct host_file *made = file_new(ops, size, quota, flags);
    if (!made) {
        platform_file_close(handle);
        return -ENFILE;
    }
    made->handle = handle;
    *file = &made->file;
    return 0;
}

int host_file_handle(struct file *file)
{
    return ((struct host_file *)file)->handle;
}

long host_file_seek(struct file *file, int64_t offset, int whence)
{
    return platform_file_seek(host_file_handle(file), offset, whence);
}

int host_file_stat(struct file *file, struct stat *status)
{
    return platform_file_stat(host_file_handle(file), status);
}

int host_file_statfs(struct file *file, struct statfs *status)
{
    return platform_file_statfs(host_file_handle(file), status);
}

int host_file_sync(struct file *file, bool only_data)
{
    return platform_file_sync(host_file_handle(file), only_data);
}

int host_file_query(struct file *file, unsigned request, void *answer)
{
    return platform_file_query(host_file_handle(file), request, answer);
}

int host_file_set_flag(struct file *file, int flag, bool on)
{
    return platform_file_set_flag(host_file_handle(file), flag, on);
}

void host_file_close(struct file *file)
{
    platform_file_close(host_file_handle(file));
}

long host_call_result(int handle, short events, struct waiter *waiter, long result)
{
    if (result == -EINTR && ((platform_file_flags(handle) & O_NONBLOCK) ||
                             platform_poll(NULL, &(struct pollfd){handle, events, 0}, 1, 0) > 0))
        waiter->was_ready = true;
    return result;
}

long host_stream_read(struct file *file, struct io *io)
{
    int handle = host_file_handle(file);
    long result = platform_file_read(io->waiter->cpu, handle, io->vectors, io->count, io->offset);
    return host_call_result(handle, POLLIN, io->waiter, result);
}

long host_stream_write(struct file *file, struct io *io)
{
    int handle = host_file_handle(file);
    long result = platform_file_write(io->waiter->cpu, handle, io->vectors, io->count, io->offset);
    return host_call_result(handle, POLLOUT, io->waiter, result);
}

long host_stream_write_from(struct file *file, struct waiter *waiter, int source, int64_t *offset,
                            size_t size)
{
    int handle = host_file_handle(file);
    return host_call_result(handle, POLLOUT, waiter,
                            platform_file_send(waiter->cpu, handle, source, offset, size));
}
