/*
 * The pages that a fork copies: those of private mappings that have been written. To fault in a
 * page costs several times as much as to copy it, so a large copy takes huge pages and helpers.
 */
#include "domain/fork/fork.h"
#include "domain/fork/written.h"
#include "platform/scheduling.h"

enum { WORTH_HUGE_PAGES = 4 << 20, WORTH_A_HELPER = 8 << 20, MAX_HELPERS = 3 };

struct copy {
    uint64_t distance;
    bool warm, populates;
    struct mutex mutex; /* guards the rest */
    struct written walk;
    struct page_run rest; /* of the run that is being handed out */
};

static bool take_piece(struct copy *copy, struct page_run *piece)
{
    mutex_lock(&copy->mutex);
    bool more = copy->rest.start < copy->rest.end || written_next(&copy->walk, &copy->rest);
    const uint64_t boundary = (copy->rest.start + HUGE_PAGE) & -HUGE_PAGE;
    *piece = copy->rest;
    piece->end = boundary < piece->end ? boundary : piece->end;
    copy->rest.start = piece->end;
    mutex_unlock(&copy->mutex);
    return more;
}

/* A page of a file that has since been cut short faults, in the child as in the parent. */
static void *copy_pieces(void *argument)
{
    struct copy *copy = argument;
    for (struct page_run piece; take_piece(copy, &piece);) {
        const uint64_t size = piece.end - piece.start;
        if (copy->populates && size > PAGE)
            platform_populate(piece.start + copy->distance, size);
        if (!platform_copy((void *)(piece.start + copy->distance), (void *)piece.start, size))
            for (uint64_t at = piece.start; at < piece.end; at += PAGE)
                platform_copy((void *)(at + copy->distance), (void *)at, PAGE);
    }
    return NULL;
}

static int other_processors(void)
{
    struct processors set = {0};
    int count = 0;
    platform_processors(&set);
    for (size_t i = 0; i < sizeof set.bits / sizeof *set.bits; i++)
        for (uint64_t bits = set.bits[i]; bits; bits &= bits - 1)
            count++;
    return count - 1;
}

/* No quota pays for helpers, so one copy at a time has them. */
static void copy_with_help(struct copy *copy, uint64_t bytes)
{
    static _Atomic bool taken;
    struct host_thread helpers[MAX_HELPERS];
    int count = 0;
    const bool helped = bytes >= WORTH_A_HELPER && !atomic_exchange(&taken, true);
    const int wanted = helped ? other_processors() : 0;
    while (count < wanted && count < MAX_HELPERS &&
           platform_thread_start(&helpers[count], copy_pieces, copy))
        count++;
    copy_pieces(copy);
    while (count)
        platform_thread_join(helpers[--count]);
    if (helped)
        taken = false;
}

/* Returns the bytes, and says whether they fill half of the huge pages that they lie in. */
static uint64_t survey(struct written *walk, bool *dense)
{
    uint64_t bytes = 0, covered = 0, covered_end = 0;
    for (struct page_run run; written_next(walk, &run);) {
        const uint64_t start = run.start & -HUGE_PAGE, end = (run.end + HUGE_PAGE - 1) & -HUGE_PAGE;
        bytes += run.end - run.start;
        covered += end - (start > covered_end ? start : covered_end);
        covered_end = end;
    }
    *dense = 2 * bytes >= covered;
    return bytes;
}

static int copy_extent(struct copy *copy, size_t index, struct extent *to)
{
    const uint64_t from = to->start - copy->distance;
    const uint64_t size = extent_end(copy->walk.extents, index) - from;
    const int protection = to->use & READ_WRITE;
    bool dense;
    written_go_to(&copy->walk, index);
    const uint64_t bytes = survey(&copy->walk, &dense);
    int error = copy->walk.error;
    if (error || !bytes ||
        (!(protection & PROT_WRITE) && (error = platform_protect(to->start, size, READ_WRITE))) ||
        (!protection && (error = platform_protect(from, size, PROT_READ))))
        return error;

    copy->populates = !copy->warm || bytes >= SPARE_BYTES;
    const bool huge = copy->populates && bytes >= WORTH_HUGE_PAGES && dense && !to->source;
    if (huge) {
        to->use |= KIND_APART;
        platform_use_huge_pages(to->start, size, true);
    }
    written_go_to(&copy->walk, index);
    copy_with_help(copy, bytes);
    if (huge) /* or each page that the child touches later would cost one */
        platform_use_huge_pages(to->start, size, false);

    error = protection ? 0 : platform_protect(from, size, PROT_NONE);
    if (!error && !(protection & PROT_WRITE))
        error = platform_protect(to->start, size, protection);
    return error ? error : copy->walk.error;
}

int copy_written(const struct extents *parent, struct extents *child, bool warm)
{
    struct copy copy = {
        .distance = child->start - parent->start, .warm = warm, .walk.extents = parent};
    int error = 0;
    for (size_t i = 0; i < parent->count && !error; i++) {
        struct extent *to = &child->list[extent_at(child, parent->list[i].start + copy.distance)];
        error = extent_may_be_written(parent, i) ? copy_extent(&copy, i, to) : 0;
    }
    return error;
}
