/*
 * musl's malloc unmaps each group of blocks as soon as it is free, and takes a fault on every page
 * when it maps the next. This keeps some of those pages. It keeps the highest and hands them out
 * from the top, as mmap does, so that the free part of the region stays in one piece.
 */
#pragma GCC optimize("Os") /* it runs once for each few pages, and is in nearly every program */
#include "spare.h"

#include <string.h>
#include <sys/mman.h>

#include "pthread_impl.h"

enum { PAGE = 4096, MOST_RUNS = 64, MOST_BYTES = 8 << 20 };

static struct run {
    char *start, *end;
} runs[MOST_RUNS + 1]; /* from the highest down; no two touch */
static int count;
static volatile size_t bytes;
static volatile int owner;

/* Returns 0, or the thread that has the list. malloc and free do without it, and never wait. */
static int try_lock(void)
{
    return a_cas(&owner, 0, __pthread_self()->tid);
}

static void drop(int i)
{
    memmove(runs + i, runs + i + 1, (size_t)(--count - i) * sizeof *runs);
}

static void trim(size_t most_bytes)
{
    while (bytes > most_bytes || count > MOST_RUNS) {
        struct run *lowest = &runs[count - 1];
        size_t size = (size_t)(lowest->end - lowest->start);
        if (count <= MOST_RUNS && size > bytes - most_bytes)
            size = bytes - most_bytes;
        else
            count--;
        __munmap(lowest->start, size);
        lowest->start += size;
        bytes -= size;
    }
}

static char *take(size_t size)
{
    for (int i = 0; i < count; i++)
        if ((size_t)(runs[i].end - runs[i].start) >= size) {
            char *start = runs[i].end -= size;
            bytes -= size;
            if (start == runs[i].start)
                drop(i);
            return start;
        }
    return 0;
}

void *__spare_map(size_t size)
{
    char *start = 0;
    size += -size % PAGE;
    if (!try_lock()) {
        start = take(size);
        a_store(&owner, 0);
    }
    if (start)
        return memset(start, 0, size);
    return __mmap(0, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

void __spare_unmap(void *start, size_t size)
{
    size += -size % PAGE;
    if (__spare_off || size > MOST_BYTES || try_lock()) {
        __munmap(start, size);
        return;
    }
    struct run run = {start, (char *)start + size};
    int i = 0;
    while (i < count && runs[i].start > run.end)
        i++;
    for (; i < count && runs[i].end >= run.start; drop(i))
        if (runs[i].start == run.end)
            run.end = runs[i].end;
        else
            run.start = runs[i].start;
    memmove(runs + i + 1, runs + i, (size_t)(count++ - i) * sizeof *runs);
    runs[i] = run;
    bytes += size;
    trim(MOST_BYTES);
    a_store(&owner, 0);
}

void __spare_release(void)
{
    int holder;
    while (bytes && owner != __pthread_self()->tid) /* else a handler has interrupted the owner */
        if ((holder = try_lock())) {
            if (__syscall(SYS_tgkill, __syscall(SYS_getpid), holder, 0) && owner == holder)
                return; /* it is a thread of the process that this one was forked from */
            __syscall(SYS_sched_yield);
        } else {
            trim(0);
            a_store(&owner, 0);
            return;
        }
}
