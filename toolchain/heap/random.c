/* Hands out getrandom's bytes, which it fetches a batch at a time. */
#include "heap.h"

#include <errno.h>
#include <stdint.h>

#include "pthread_impl.h"

static __thread struct {
    int tid; /* a forked child has another, and so drops the bytes that its parent will use */
    unsigned left;
    unsigned char bytes[512];
} batch;

static __attribute__((noinline)) void fetch(void)
{
    long count;
    do
        count = __syscall(SYS_getrandom, batch.bytes, sizeof batch.bytes, 0);
    while (count == -EINTR);
    if (count <= 0)
        a_crash(); /* rather than go on with a heap that can be foreseen */
    batch.left = (unsigned)count;
    batch.tid = __pthread_self()->tid;
}

unsigned __heap_random_byte(void)
{
    if (!batch.left || batch.tid != __pthread_self()->tid)
        fetch();
    return batch.bytes[--batch.left];
}

/* A bound counts pages, so it is at most 2^20, and no result is favoured by more than 2^-12. */
size_t __heap_random_below(size_t bound)
{
    uint64_t word = 0;
    for (int i = 0; i < 4; i++)
        word = word << 8 | __heap_random_byte();
    return word * bound >> 32;
}
