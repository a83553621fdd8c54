/* The pages that a fork copies: those of private mappings that have been written. */
#include "domain/fork/fork.h"
#include "platform/pages.h"

enum { RUNS = 64 };

/* A page of a file that has since been cut short faults, in the child as in the parent. */
static void copy_run(struct page_run run, uint64_t distance)
{
    if (platform_copy((void *)(run.start + distance), (void *)run.start, run.end - run.start))
        return;
    for (uint64_t at = run.start; at < run.end; at += PAGE)
        platform_copy((void *)(at + distance), (void *)at, PAGE);
}

static int copy_extent(struct page_run extent, int protection, uint64_t distance)
{
    const uint64_t size = extent.end - extent.start;
    struct page_run runs[RUNS];
    bool opened = false;
    int error = 0;
    for (uint64_t at = extent.start; at < extent.end && !error;) {
        int count = platform_written(&at, extent.end, runs, RUNS);
        error = count < 0 ? count : 0;
        if (count > 0 && !(protection & PROT_WRITE) && !opened) {
            opened = true;
            error = platform_protect(extent.start + distance, size, READ_WRITE);
            if (!error && !protection)
                error = platform_protect(extent.start, size, PROT_READ);
        }
        for (int i = 0; i < count && !error; i++)
            copy_run(runs[i], distance);
    }
    if (opened && !protection)
        platform_protect(extent.start, size, PROT_NONE);
    return opened && !error ? platform_protect(extent.start + distance, size, protection) : error;
}

int copy_written(const struct extents *parent, struct extents *child, uint64_t distance)
{
    int error = 0;
    (void)child;
    for (size_t i = 0; i < parent->count && !error; i++) {
        int64_t use = parent->list[i].use;
        if (use >= 0 && !(use & KIND_SHARED) && ((use & READ_WRITE) || parent->hid_pages))
            error = copy_extent((struct page_run){parent->list[i].start, extent_end(parent, i)},
                                use & READ_WRITE, distance);
    }
    return error;
}
