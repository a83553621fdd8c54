/*
 * Pipes. Data passes through a ring in the runtime, with no host call unless a side must sleep,
 * and a reader and a writer copy at the same time.
 *
 * The first time that a pipe is polled it moves, with its contents, into a host pipe. So poll,
 * select and epoll have only host descriptors to watch, and behave exactly as Linux's do.
 */
#include "syscalls/calls.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { READER, WRITER };
enum { RING = 256 << 10, HOST_PIPE = 64 << 10, STEP = 16 << 10, MOVED = -4096 };

struct pipe {
    struct side {
        alignas(64) struct mutex lock; /* held to copy, never to sleep */
        int host;
        bool nonblocking;
        alignas(64) _Atomic uint64_t passed; /* bytes so far */
        struct event progress;
    } side[2];
    alignas(64) _Atomic bool closed[2], moved; /* changed under both locks */
    _Atomic int references;
    alignas(64) uint8_t ring[RING];
};

static void lock_both(struct pipe *pipe)
{
    mutex_lock(&pipe->side[READER].lock);
    mutex_lock(&pipe->side[WRITER].lock);
}

static void unlock_both(struct pipe *pipe)
{
    for (int end = WRITER; end >= READER; end--) {
        mutex_unlock(&pipe->side[end].lock);
        event_notify(&pipe->side[end].progress);
    }
}

/* The bytes that this end could pass at once. */
static uint64_t room(const struct pipe *pipe, int end)
{
    uint64_t held = pipe->side[WRITER].passed - pipe->side[READER].passed;
    return end == READER ? held : RING - held;
}

struct cursor {
    struct iovec *vectors;
    int count;
    uint64_t left;
};

/* Passes what it can. Returns the bytes passed, 0 at the end of the data, or an error or MOVED. */
static long pass_locked(struct pipe *pipe, int end, struct cursor *cursor, uint64_t least)
{
    struct side *side = &pipe->side[end];
    if (pipe->moved)
        return MOVED;
    if (end == WRITER && pipe->closed[READER])
        return -EPIPE;
    if (room(pipe, end) < least)
        return pipe->closed[!end] ? 0 : -EAGAIN;

    long done = 0;
    for (uint64_t size; cursor->left && (size = room(pipe, end)); done += (long)size) {
        for (; !cursor->vectors->iov_len; cursor->count--)
            cursor->vectors++;
        struct iovec *vector = cursor->vectors;
        uint64_t at = side->passed % RING, step = STEP - at % STEP;
        size = size < step ? size : step;
        size = size < vector->iov_len ? size : vector->iov_len;
        if (!(end == READER ? platform_copy(vector->iov_base, pipe->ring + at, size)
                            : platform_copy(pipe->ring + at, vector->iov_base, size)))
            return done ? done : -EFAULT;
        *vector = (struct iovec){(char *)vector->iov_base + size, vector->iov_len - size};
        cursor->left -= size;
        side->passed += size;
        event_notify(&side->progress);
    }
    return done;
}

long pipe_transfer(struct thread *thread, struct file *file, bool write, struct iovec *vectors,
                   int count)
{
    struct pipe *pipe = file->pipe;
    struct side *side = &pipe->side[file->end], *other = &pipe->side[!file->end];
    struct cursor cursor = {vectors, count, 0};
    if (write != (file->end == WRITER))
        return -EBADF;
    for (int i = 0; i < count; i++)
        cursor.left += vectors[i].iov_len;
    uint64_t least = write && cursor.left <= PIPE_BUF ? cursor.left : 1;

    long done = 0, result = 0;
    while (cursor.left) {
        uint32_t sequence = other->progress.sequence;
        mutex_lock(&side->lock);
        result = pass_locked(pipe, file->end, &cursor, least);
        mutex_unlock(&side->lock);
        if (result == -EAGAIN && !file->nonblocking &&
            !(result = event_wait(&other->progress, sequence, &thread->waiter)))
            continue;
        if (result == MOVED) {
            result = host_block(thread->cpu, write ? SYS_writev : SYS_readv, side->host,
                                    (long)cursor.vectors, cursor.count, 0, 0, 0);
            cursor.left = 0;
        }
        done += result > 0 ? result : 0;
        if (result <= 0 || !write)
            break;
    }
    return done ? done : result;
}

static int move_locked(struct pipe *pipe)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC | O_NONBLOCK))
        return -errno;
    uint64_t held = room(pipe, READER), at = pipe->side[READER].passed % RING;
    uint64_t first = held < RING - at ? held : RING - at;
    const struct iovec contents[] = {{pipe->ring + at, first}, {pipe->ring, held - first}};
    if (held > HOST_PIPE)
        fcntl(ends[WRITER], F_SETPIPE_SZ, RING);
    bool moved = writev(ends[WRITER], contents, 2) == (ssize_t)held;
    for (int end = READER; end <= WRITER; end++) {
        if (!moved || pipe->closed[end]) {
            close(ends[end]);
            continue;
        }
        pipe->side[end].host = ends[end];
        fcntl(ends[end], F_SETFL, pipe->side[end].nonblocking ? O_NONBLOCK : 0);
    }
    pipe->moved = moved;
    return moved ? 0 : -ENOMEM;
}

int pipe_host(struct file *file)
{
    struct pipe *pipe = file->pipe;
    int error = 0;
    if (!pipe->moved) {
        lock_both(pipe);
        error = pipe->moved ? 0 : move_locked(pipe);
        unlock_both(pipe);
    }
    return error ? error : pipe->side[file->end].host;
}

int pipe_set_nonblocking(struct file *file, bool nonblocking)
{
    struct side *side = &file->pipe->side[file->end];
    mutex_lock(&side->lock);
    file->nonblocking = side->nonblocking = nonblocking;
    if (file->pipe->moved)
        fcntl(side->host, F_SETFL, nonblocking ? O_NONBLOCK : 0);
    mutex_unlock(&side->lock);
    return 0;
}

void pipe_close(struct file *file)
{
    struct pipe *pipe = file->pipe;
    lock_both(pipe);
    pipe->closed[file->end] = true;
    if (pipe->moved)
        close(pipe->side[file->end].host);
    unlock_both(pipe);
    if (--pipe->references == 0)
        free(pipe);
}

long sys_pipe2(struct call *call)
{
    int flags = call->number == SYS_pipe2 ? (int)call->a[1] : 0;
    if (flags & ~(O_CLOEXEC | O_NONBLOCK))
        return -EINVAL;
    struct file *ends[2] = {file_new(call->process, FILE_PIPE, -1),
                            file_new(call->process, FILE_PIPE, -1)};
    struct pipe *pipe =
        ends[0] && ends[1] ? aligned_alloc(alignof(struct pipe), sizeof *pipe) : NULL;
    if (pipe) {
        memset(pipe, 0, offsetof(struct pipe, ring));
        pipe->references = 2;
    }
    for (int end = READER; end <= WRITER; end++) {
        if (pipe) {
            ends[end]->pipe = pipe;
            ends[end]->end = end;
            pipe_set_nonblocking(ends[end], flags & O_NONBLOCK);
        } else if (ends[end]) {
            file_put(ends[end]);
        }
    }
    return pipe ? add_pair(call, ends, call->a[0], flags & O_CLOEXEC) : -ENFILE;
}
