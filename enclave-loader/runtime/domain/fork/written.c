#include "domain/fork/written.h"

enum { SMALL_GAP = 2 << 20 }; /* which is quicker to scan than to leave out */

void written_go_to(struct written *walk, size_t index)
{
    walk->rest.start = walk->extents->list[index].start;
    walk->rest.end = extent_end(walk->extents, index);
}

static void ask(struct written *walk)
{
    const struct extents *extents = walk->extents;
    uint64_t end = walk->rest.end;
    for (size_t i = extent_at(extents, end - 1) + 1, last = i + WRITTEN_RUNS;
         i < extents->count && i < last && extents->list[i].start - end <= SMALL_GAP; i++)
        if (extent_may_be_written(extents, i))
            end = extent_end(extents, i);
    walk->answered.start = walk->answered.end = walk->rest.start;
    walk->count = platform_written(&walk->answered.end, end, walk->runs, WRITTEN_RUNS);
    walk->error = walk->count < 0 ? walk->count : 0;
}

bool written_next(struct written *walk, struct page_run *run)
{
    struct page_run *rest = &walk->rest;
    while (rest->start < rest->end && !walk->error) {
        if (rest->start < walk->answered.start || rest->start >= walk->answered.end)
            ask(walk);
        for (int i = 0; i < walk->count && walk->runs[i].start < rest->end; i++) {
            if (walk->runs[i].end <= rest->start)
                continue;
            run->start = walk->runs[i].start > rest->start ? walk->runs[i].start : rest->start;
            run->end = rest->start = walk->runs[i].end < rest->end ? walk->runs[i].end : rest->end;
            return true;
        }
        rest->start = walk->answered.end;
    }
    return false;
}
