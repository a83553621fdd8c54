/*
 * Two stores of one's own, stacked on paging:  occlum-cc -O2 --store=marked stacked.c
 * A store is stacked on another simply by keeping its bytes in that one's memory.
 */
#include <errno.h>
#include <occlum.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { SIZE = 64 << 20, PAGES = SIZE / OCCLUM_STORE_PAGE };

/* A cached store that keeps only the pages that are not all zeros. */
static struct sparse {
    occlum_store *below;
    char *pages[PAGES];
    int kept;
} sparse;

static int sparse_read(void *state, uint64_t offset, void *to, size_t size)
{
    const char *page = ((struct sparse *)state)->pages[offset / size];
    page ? memcpy(to, page, size) : memset(to, 0, size);
    return 0;
}

static int sparse_write(void *state, uint64_t offset, const void *from, size_t size)
{
    struct sparse *self = state;
    char **page = &self->pages[offset / size];
    const char *bytes = from;
    if (!*page && !bytes[0] && !memcmp(bytes, bytes + 1, size - 1))
        return 0;
    if (!*page) {
        if (!(*page = occlum_store_alloc(self->below, size)))
            return ENOMEM;
        self->kept++;
    }
    memcpy(*page, from, size);
    return 0;
}

/* A direct store that counts every access. */
static struct counter {
    char *bytes;
    volatile long reads, writes; /* the compiler does not know that an access changes these */
} counter;

static int counter_read(void *state, uint64_t offset, void *to, size_t size)
{
    struct counter *self = state;
    self->reads++;
    memcpy(to, self->bytes + offset, size);
    return 0;
}

static int counter_write(void *state, uint64_t offset, const void *from, size_t size)
{
    struct counter *self = state;
    self->writes++;
    memcpy(self->bytes + offset, from, size);
    return 0;
}

int main(void)
{
    const struct occlum_store_type sparse_type = {"sparse", sparse_read, sparse_write, NULL, NULL};
    const struct occlum_store_type counter_type = {"counter", counter_read, counter_write, NULL,
                                                   NULL};
    sparse.below = occlum_store_paging(64 << 10, NULL);
    occlum_store *middle = occlum_store_new(&sparse_type, &sparse, SIZE, 64 << 10);
    counter.bytes = occlum_store_alloc(middle, SIZE / 2);
    occlum_store *top = occlum_store_new(&counter_type, &counter, SIZE / 2, 0);
    volatile int *numbers = occlum_store_alloc(top, 4096 * 1024 * sizeof *numbers);
    if (!sparse.below || !counter.bytes || !numbers) {
        perror("stacked");
        return 1;
    }

    long sum = 0, writes = counter.writes;
    for (int i = 0; i < 4096; i++)
        numbers[i * 1024] = i % 64 ? 0 : i;
    for (int i = 0; i < 4096; i++)
        sum += numbers[i * 1024];
    printf("sum %ld, %ld writes, %d pages kept\n", sum, counter.writes - writes, sparse.kept);
    free((void *)numbers);
    return 0;
}
