/*
 * While a FIFO is open it is a nameless pipe of the host's, and each open file is that pipe opened
 * again. Such a pipe differs from a FIFO only before its other side has come: see `stand_in`.
 */
#include "ipc/fifo.h"

#include "base/event.h"
#include "file/host_file.h"

#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/queue.h>

enum { READERS, WRITERS };

struct fifo {
    LIST_ENTRY(fifo) link;
    const void *realm;
    struct identity identity;
    LIST_HEAD(fifo_ends, fifo_end) ends;
    _Atomic int present[2];
    unsigned arrived[2];
    struct event arrival;
};

struct fifo_end {
    struct host_file host;
    struct file *node;
    struct fifo *fifo;
    LIST_ENTRY(fifo_end) link;
    int stand_in;    /* a writer, so that a reader sees no hang-up before a real one came; or -1 */
    bool is_alone;   /* the other side was not there when it was opened */
    unsigned others; /* how many of that side had ever come by then */
};

static struct mutex mutex; /* guards the list, and all of each FIFO and end that changes */
static LIST_HEAD(fifos, fifo) fifos;

#define END(file) ((struct fifo_end *)(file))

static void drop_stand_in_locked(struct fifo_end *end)
{
    if (end->stand_in >= 0)
        platform_file_close(end->stand_in);
    end->stand_in = -1;
}

static long fifo_read(struct file *file, struct io *io)
{
    int held = 0;
    if (!END(file)->fifo->present[WRITERS] && !host_file_query(file, FIONREAD, &held) && !held)
        return 0;
    return host_stream_read(file, io);
}

static int fifo_await_peer(struct file *file, struct waiter *waiter)
{
    struct fifo_end *end = END(file);
    for (int error = 0;;) {
        mutex_lock(&mutex);
        uint32_t sequence = end->fifo->arrival.sequence;
        bool alone = end->is_alone && end->fifo->arrived[file_readable(file)] == end->others;
        mutex_unlock(&mutex);
        if (!alone || error)
            return alone ? error : 0;
        error = event_wait(&end->fifo->arrival, sequence, waiter);
    }
}

static int fifo_stat(struct file *file, struct stat *status)
{
    return file_stat(END(file)->node, status);
}

static int fifo_statfs(struct file *file, struct statfs *status)
{
    return file_statfs(END(file)->node, status);
}

static int fifo_change(struct file *file, const struct caller *caller, const struct change *change)
{
    return FILE_OP(END(file)->node, change, -EPERM, caller, change);
}

static void fifo_close(struct file *file)
{
    struct fifo_end *end = END(file);
    struct fifo *fifo = end->fifo;
    mutex_lock(&mutex);
    drop_stand_in_locked(end);
    if (fifo) {
        fifo->present[READERS] -= file_readable(file);
        fifo->present[WRITERS] -= file_writable(file);
        LIST_REMOVE(end, link);
        host_file_close(file);
    }
    if (fifo && LIST_EMPTY(&fifo->ends)) {
        LIST_REMOVE(fifo, link);
        free(fifo);
    }
    mutex_unlock(&mutex);
    quota_refund(file->quota, HOST_FILES, 1);
    file_put(end->node);
}

static const struct file_ops fifo_ops = {
    .read = fifo_read,
    .write = host_stream_write,
    .write_from = host_stream_write_from,
    .stat = fifo_stat,
    .statfs = fifo_statfs,
    .change = fifo_change,
    .query = host_file_query,
    .set_flag = host_file_set_flag,
    .readiness = host_file_handle,
    .await_peer = fifo_await_peer,
    .close = fifo_close,
};

/* Gives the end its handles. `fifo` is NULL for the first. */
static int connect_locked(struct fifo_end *end, const struct fifo *fifo, int flags)
{
    struct file *file = &end->host.file;
    int fresh[2], error = fifo ? 0 : platform_pipe(fresh, 0);
    if (error)
        return error;
    int pipe = fifo ? LIST_FIRST(&fifo->ends)->host.handle : fresh[0];
    int handle = platform_file_reopen(pipe, flags & O_ACCMODE);
    if (handle >= 0 && !file_writable(file) && !(fifo && fifo->present[WRITERS]) &&
        (end->stand_in = platform_file_reopen(pipe, O_WRONLY)) < 0) {
        platform_file_close(handle);
        handle = end->stand_in;
    }
    for (int i = 0; !fifo && i < 2; i++)
        platform_file_close(fresh[i]);
    end->host.handle = handle;
    if (handle >= 0)
        platform_file_set_flag(handle, O_NONBLOCK, flags & O_NONBLOCK);
    return handle < 0 ? handle : 0;
}

static int join_locked(struct fifo_end *end, const void *realm, int flags)
{
    struct fifo *fifo = LIST_FIRST(&fifos), *made = NULL;
    while (fifo && (fifo->realm != realm || !identity_equal(fifo->identity, end->node->identity)))
        fifo = LIST_NEXT(fifo, link);
    bool reads = file_readable(&end->host.file), writes = file_writable(&end->host.file);
    bool alone = reads != writes && !(fifo && fifo->present[reads]);
    int error = !reads && !writes                           ? -EINVAL
                : alone && writes && (flags & O_NONBLOCK)   ? -ENXIO
                : !fifo && !(made = calloc(1, sizeof *made)) ? -ENOMEM
                                                            : connect_locked(end, fifo, flags);
    if (error) {
        free(made);
        return error;
    }
    if (made) {
        made->realm = realm;
        made->identity = end->node->identity;
        LIST_INSERT_HEAD(&fifos, made, link);
    }
    end->fifo = fifo = made ? made : fifo;
    end->is_alone = alone && !(flags & O_NONBLOCK);
    end->others = fifo->arrived[reads];
    LIST_INSERT_HEAD(&fifo->ends, end, link);
    fifo->present[READERS] += reads;
    fifo->arrived[READERS] += reads;
    fifo->present[WRITERS] += writes;
    fifo->arrived[WRITERS] += writes;
    for (struct fifo_end *other = end; writes && other; other = LIST_NEXT(other, link))
        drop_stand_in_locked(other);
    event_notify(&fifo->arrival);
    return 0;
}

int fifo_open(struct file **file, const void *realm, struct file *node, int flags,
              struct quota *quota)
{
    bool paid = quota_charge(quota, HOST_FILES, 1); /* for the stand-in */
    struct fifo_end *end = paid ? file_new(&fifo_ops, sizeof *end, quota, flags & O_ACCMODE) : NULL;
    if (!end) {
        if (paid)
            quota_refund(quota, HOST_FILES, 1);
        file_put(node);
        return -ENFILE;
    }
    end->node = node;
    end->stand_in = -1;
    *file = &end->host.file;
    (*file)->access = node->access;
    mutex_lock(&mutex);
    int error = join_locked(end, realm, flags);
    mutex_unlock(&mutex);
    if (error)
        file_put(*file);
    return error;
}
