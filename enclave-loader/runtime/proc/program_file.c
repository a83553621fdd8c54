#include "proc/program_file.h"

#include "file/host_file.h"

#include <string.h>

static long program_read(struct file *file, struct io *io)
{
    return platform_file_read(NULL, host_file_handle(file), io->vectors, io->count, io->offset);
}

/* Of the host's status, only the size is shown. */
static int program_stat(struct file *file, struct stat *status)
{
    struct stat on_host;
    int error = host_file_stat(file, &on_host);
    identity_stat(file->identity, file->mode, status);
    status->st_size = error ? 0 : on_host.st_size;
    return error;
}

static int program_backing(struct file *file, bool shared UNUSED)
{
    return host_file_handle(file);
}

static int program_open_again(struct file *file, int flags UNUSED, struct quota *quota,
                              struct file **copy)
{
    return host_file_new(copy, file->ops, sizeof(struct host_file), quota, O_RDONLY,
                         platform_file_reopen(host_file_handle(file), O_RDONLY));
}

static const struct file_ops program_ops = {
    .read = program_read,
    .seek = host_file_seek,
    .stat = program_stat,
    .backing = program_backing,
    .open_again = program_open_again,
    .close = host_file_close,
};

struct file *program_file_new(struct quota *quota, int handle, const char *path)
{
    struct stat status;
    struct file *file;
    if (platform_file_stat(handle, &status) || !S_ISREG(status.st_mode) ||
        host_file_new(&file, &program_ops, sizeof(struct host_file), quota, O_RDONLY,
                      platform_file_duplicate(handle)))
        return NULL;
    file->identity = identity_new();
    file->mode = S_IFREG | 0555;
    file->path = strdup(path);
    return file;
}
