/* What the kinds of file that wrap a host handle share. Only they include this. */
#ifndef FILE_HOST_FILE_H
#define FILE_HOST_FILE_H

#include "file/file.h"

struct host_file {
    struct file file;
    int handle;
};

/* As file_new. It takes over the handle, on failure too, and passes on a negative one's error. */
int host_file_new(struct file **file, const struct file_ops *ops, size_t size, struct quota *quota,
                  int flags, int handle);

/* Operations for a table. The first is `readiness` itself. */
int host_file_handle(struct file *file);
long host_file_seek(struct file *file, int64_t offset, int whence);
int host_file_stat(struct file *file, struct stat *status);
int host_file_statfs(struct file *file, struct statfs *status);
int host_file_sync(struct file *file, bool only_data);
int host_file_query(struct file *file, unsigned request, void *answer);
int host_file_set_flag(struct file *file, int flag, bool on);
void host_file_close(struct file *file);

#define HOST_FILE_OPS                                                                              \
    .stat = host_file_stat, .statfs = host_file_statfs, .query = host_file_query,                  \
    .close = host_file_close

/*
 * Passes on the result of a host call that may sleep until the handle has these poll events.
 * Linux interrupts only a call that does sleep, so any other is marked to start again.
 */
long host_call_result(int handle, short events, struct waiter *waiter, long result);

/* Operations for a handle that may make its caller sleep. */
long host_stream_read(struct file *file, struct io *io);
long host_stream_write(struct file *file, struct io *io);
long host_stream_write_from(struct file *file, struct waiter *waiter, int source, int64_t *offset,
                            size_t size);

#endif
