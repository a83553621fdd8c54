/*
 * Pipes. Data passes through a ring in the runtime, with no host call unless a side must sleep,
 * and a reader and a writer copy at the same time.
 *
 * The first time that a pipe is polled it moves, with its contents, into a host pipe. So poll,
 * select and epoll have only host handles to watch, and behave exactly as Linux's do.
 */
#include "ipc/pipe.h"

#include "base/event.h"
#include "file/host_file.h"

#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>

enum { READER, WRITER };
enum { RING = 256 << 10, STEP = 16 << 10, MOVED = -4096 };

struct pipe {
    struct side {
        alignas(64) struct mutex lock; /* held to copy, never to sleep */
        /* Its handle is set by the move, and it is NULL once closed. The other side reads it at each
         * call, so it shares no cache line with the lock. */
        alignas(64) struct host_file *file;
        bool nonblocking;
        alignas(64) _Atomic uint64_t passed; /* bytes so far */
        struct event progress;
    } side[2];
    alignas(64) _Atomic bool moved; /* this and each side's file change under both locks */
    alignas(64) uint8_t ring[RING];
};

struct pipe_end {
    struct host_file host;
    struct pipe *pipe;
    int end;
};

static void lock_both(struct pipe *pipe)
{
    mutex_lock(&pipe->side[READER].lock);
    mutex_lock(&pipe->side[WRITER].lock);
}

/* Once the locks are let go the other end may free the pipe, if this one is closed. */
static void unlock_both(struct pipe *pipe)
{
    event_notify(&pipe->side[READER].progress);
    event_notify(&pipe->side[WRITER].progress);
    mutex_unlock(&pipe->side[WRITER].lock);
    mutex_unlock(&pipe->side[READER].lock);
}

static uint64_t held(const struct pipe *pipe)
{
    return pipe->side[WRITER].passed - pipe->side[READER].passed;
}

/* The bytes that this end could pass at once. */
static uint64_t room(const struct pipe *pipe, int end)
{
    return end == READER ? held(pipe) : RING - held(pipe);
}

/* Copies between the ring, from its byte number `at`, and the vectors, which it uses up. */
static bool copy(struct pipe *pipe, int end, struct io *io, uint64_t at, uint64_t size)
{
    for (uint64_t part; size; size -= part, at += part) {
        for (; !io->vectors->iov_len; io->count--)
            io->vectors++;
        struct iovec *vector = io->vectors;
        uint8_t *ring = pipe->ring + at % RING;
        part = size < RING - at % RING ? size : RING - at % RING;
        part = part < vector->iov_len ? part : vector->iov_len;
        if (!(end == READER ? platform_copy(vector->iov_base, ring, part)
                            : platform_copy(ring, vector->iov_base, part)))
            return false;
        *vector = (struct iovec){(char *)vector->iov_base + part, vector->iov_len - part};
    }
    return true;
}

/*
 * Passes what it can of `left` bytes, if that is at least `least`. The other side sees a step at a
 * time, and a write of up to PIPE_BUF is one step. Returns the bytes passed, 0 at the end of the
 * data, or an error or MOVED.
 */
static long pass_locked(struct pipe *pipe, int end, struct io *io, uint64_t left, uint64_t least)
{
    struct side *side = &pipe->side[end];
    if (pipe->moved)
        return MOVED;
    if (end == WRITER && !pipe->side[READER].file)
        return -EPIPE;
    if (room(pipe, end) < least)
        return pipe->side[!end].file ? -EAGAIN : 0;

    long done = 0;
    for (uint64_t size; left && (size = room(pipe, end)); done += (long)size, left -= size) {
        size = size < left ? size : left;
        size = size < STEP ? size : STEP;
        if (!copy(pipe, end, io, side->passed, size))
            return done ? done : -EFAULT;
        side->passed += size;
        event_notify(&side->progress);
    }
    return done;
}

static long pipe_transfer(struct file *file, struct io *io)
{
    struct pipe *pipe = ((struct pipe_end *)file)->pipe;
    int end = ((struct pipe_end *)file)->end;
    struct side *side = &pipe->side[end], *other = &pipe->side[!end];
    uint64_t left = io_size(io), least = end == WRITER && left <= PIPE_BUF ? left : 1;

    long done = 0, result = 0;
    while (left) {
        uint32_t sequence = other->progress.sequence;
        mutex_lock(&side->lock);
        result = pass_locked(pipe, end, io, left, least);
        mutex_unlock(&side->lock);
        if (result == -EAGAIN && !(file->flags & O_NONBLOCK) &&
            !(result = event_wait(&other->progress, sequence, io->waiter)))
            continue;
        bool moved = result == MOVED;
        if (moved)
            result = end == WRITER ? host_stream_write(file, io) : host_stream_read(file, io);
        if (result <= 0)
            break;
        done += result;
        left = moved || end == READER ? 0 : left - (uint64_t)result;
    }
    return done ? done : result;
}

static int move_locked(struct pipe *pipe)
{
    uint64_t size = held(pipe), at = pipe->side[READER].passed % RING;
    uint64_t first = size < RING - at ? size : RING - at;
    const struct iovec contents[] = {{pipe->ring + at, first}, {pipe->ring, size - first}};
    int ends[2], error = platform_pipe(ends, size);
    if (error)
        return error;
    bool moved = platform_file_write(NULL, ends[WRITER], contents, 2, AT_POSITION) == (long)size;
    for (int end = READER; end <= WRITER; end++) {
        const struct side *side = &pipe->side[end];
        if (moved && side->file) {
            side->file->handle = ends[end];
            platform_file_set_flag(ends[end], O_NONBLOCK, side->nonblocking);
        } else {
            platform_file_close(ends[end]);
        }
    }
    pipe->moved = moved;
    return moved ? 0 : -ENOMEM;
}

static int pipe_readiness(struct file *file)
{
    struct pipe *pipe = ((struct pipe_end *)file)->pipe;
    int error = 0;
    if (!pipe->moved) {
        lock_both(pipe);
        error = pipe->moved ? 0 : move_locked(pipe);
        unlock_both(pipe);
    }
    return error ? error : host_file_handle(file);
}

static int pipe_set_flag(struct file *file, int flag, bool on)
{
    const struct pipe_end *own = (struct pipe_end *)file;
    struct side *side = &own->pipe->side[own->end];
    if (flag != O_NONBLOCK)
        return 0;
    mutex_lock(&side->lock);
    side->nonblocking = on;
    int error = own->pipe->moved ? host_file_set_flag(file, flag, on) : 0;
    mutex_unlock(&side->lock);
    return error;
}

static int pipe_query(struct file *file, unsigned request, void *answer)
{
    struct pipe *pipe = ((struct pipe_end *)file)->pipe;
    if (request != FIONREAD)
        return -ENOTTY;
    mutex_lock(&pipe->side[READER].lock);
    *(int *)answer = (int)held(pipe);
    int error = pipe->moved ? host_file_query(file, request, answer) : 0;
    mutex_unlock(&pipe->side[READER].lock);
    return error;
}

static void pipe_close(struct file *file)
{
    const struct pipe_end *own = (struct pipe_end *)file;
    struct pipe *pipe = own->pipe;
    if (!pipe)
        return;
    lock_both(pipe);
    pipe->side[own->end].file = NULL;
    bool last = !pipe->side[!own->end].file;
    if (pipe->moved)
        host_file_close(file);
    unlock_both(pipe);
    if (last)
        free(pipe);
}

static const struct file_ops pipe_ops = {
    .read = pipe_transfer,
    .write = pipe_transfer,
    .query = pipe_query,
    .set_flag = pipe_set_flag,
    .readiness = pipe_readiness,
    .close = pipe_close,
};

int pipe_new(struct file *files[2], struct quota *quota, bool nonblocking)
{
    int flags = nonblocking ? O_NONBLOCK : 0;
    files[READER] = file_new(&pipe_ops, sizeof(struct pipe_end), quota, O_RDONLY | flags);
    files[WRITER] = file_new(&pipe_ops, sizeof(struct pipe_end), quota, O_WRONLY | flags);
    struct pipe *pipe =
        files[READER] && files[WRITER] ? aligned_alloc(alignof(struct pipe), sizeof *pipe) : NULL;
    if (pipe)
        memset(pipe, 0, offsetof(struct pipe, ring));
    const struct identity identity = identity_new();
    for (int end = READER; end <= WRITER; end++) {
        struct pipe_end *own = (struct pipe_end *)files[end];
        if (pipe) {
            own->pipe = pipe;
            own->end = end;
            files[end]->identity = identity;
            files[end]->mode = S_IFIFO | 0600;
            pipe->side[end].file = &own->host;
            pipe->side[end].nonblocking = nonblocking;
        } else if (own) {
            file_put(files[end]);
        }
    }
    return pipe ? 0 : -ENFILE;
}
