#include "domain/shuffle/shuffle.h"
#include "domain/control.h"
#include "domain/live/code.h"
#include "platform/code.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum {
    ARENA = 256 << 20,
    LEAST_COPIES = 4,             /* that an arena has room for, so that most draws miss the last */
    WORTH_HUGE_PAGES = 256 << 10, /* more than this, in random order, overflows the CPU's TLB */
    DRAWS = 64,
    MAPPINGS_USED = 10, /* two copies and their gaps, the staged ones, and the timer's stack */
};

static uint64_t copy_alignment(const struct image *image)
{
    return image->pieces.copy_size > WORTH_HUGE_PAGES ? HUGE_PAGE : PAGE;
}

static uint64_t copy_size(const struct image *image)
{
    return (image->pieces.copy_size + copy_alignment(image) - 1) & -copy_alignment(image);
}

/* It takes no more than keeps the end of the data within reach of a 32-bit field, if it can. */
uint64_t shuffle_arena_size(const struct image *image, uint64_t room)
{
    const occlum_image *checked = &image->checked;
    const uint64_t least = LEAST_COPIES * copy_size(image) + copy_alignment(image) + PAGE;
    const uint64_t reach =
        GS_WINDOW / 2 - (checked->data_address + checked->data_size - checked->code_address);
    uint64_t size = room / 2 < ARENA ? room / 2 & -PAGE : ARENA;
    size = reach < size ? reach : size;
    return size > least ? size : least;
}

/* ---- Addresses ------------------------------------------------------------------------------- */

static uint64_t to_home(const struct domain *domain, const struct layout *layout, uint64_t address)
{
    const uint64_t home = domain->program.code.start;
    const occlum_pieces *pieces = &domain->shuffle->image->pieces;
    return home + (uint64_t)occlum_home_offset(pieces, &layout->drawn, (int64_t)(address - home));
}

/* Nothing can be left pointing between two pieces. If it were, it would now point at 0. */
static uint64_t to_copy(const struct domain *domain, const struct layout *layout, uint64_t address)
{
    const struct shuffle *shuffle = domain->shuffle;
    const uint64_t home = domain->program.code.start;
    if (address >= shuffle->arena_start && address < shuffle->arena_end)
        return 0;
    return home + (uint64_t)occlum_moved_offset(&shuffle->image->pieces, &layout->drawn,
                                                (int64_t)(address - home));
}

uint64_t shuffle_to_home(const struct domain *domain, uint64_t address)
{
    return to_home(domain, domain->shuffle->current, address);
}

uint64_t shuffle_to_copy(const struct domain *domain, uint64_t address)
{
    return to_copy(domain, domain->shuffle->current, address);
}

struct move {
    const struct layout *from, *to;
};

static uint64_t move_word(const struct domain *domain, uint64_t word, const void *argument)
{
    const struct move *move = argument;
    return to_copy(domain, move->to, to_home(domain, move->from, word));
}

/* ---- Preparing a layout, while the program runs ---------------------------------------------- */

static uint64_t copy_start(const struct domain *domain, const struct layout *layout)
{
    return domain->program.code.start + (uint64_t)layout->drawn.distance;
}

static void unstage(uint8_t **pages, uint64_t size)
{
    if (*pages)
        platform_release((uint64_t)*pages, size);
    *pages = NULL;
}

/* Pages that the layout before last has left are used again. */
static int stage(uint8_t **pages, uint64_t size)
{
    if (*pages)
        return platform_protect((uint64_t)*pages, size, READ_WRITE);
    if (!(*pages = platform_stage(size)))
        return -ENOMEM;
    memset(*pages, 0xcc, size);
    return 0;
}

static bool draw(const struct domain *domain, struct layout *layout)
{
    const struct shuffle *shuffle = domain->shuffle;
    const struct image *image = shuffle->image;
    const uint64_t size = layout->drawn.size, step = copy_alignment(image);
    const uint64_t first = (shuffle->arena_start + step - 1) & -step;
    uint64_t random;
    platform_random(&random, sizeof random);
    const uint64_t start = first + random % ((shuffle->arena_end - size - first) / step + 1) * step;
    if (start <= shuffle->copy.code.end && start + size >= shuffle->copy.code.start)
        return false;
    layout->drawn.distance = (int64_t)(start - domain->program.code.start);
    platform_random(shuffle->random, image->pieces.count * sizeof *shuffle->random);
    return !occlum_place_pieces(&image->pieces, &layout->drawn, shuffle->random, layout->copy,
                                layout->home);
}

/* The copy goes in at once. It holds no label and nothing points into it, so nothing can run it. */
static int prepare(const struct domain *domain, struct layout *layout)
{
    const uint64_t size = layout->drawn.size, home = domain->shuffle->image->checked.code_size;
    int error;
    if ((error = stage(&layout->copy, size)) || (error = stage(&layout->home, home)))
        return error;
    for (int draws = 1; !draw(domain, layout); draws++)
        if (draws == DRAWS)
            return -ERANGE;
    if ((error = platform_finish_code(layout->home, home)) ||
        (error = platform_finish_code(layout->copy, size)))
        return error;
    error = platform_publish(layout->copy, size, copy_start(domain, layout));
    layout->copy = NULL;
    return error;
}

/* ---- Switching to it ------------------------------------------------------------------------- */

/*
 * If this fails, the layout does not change. The home is then as it was or, if the host refuses
 * that too, holds no label, so that the program ends at its next indirect call.
 */
static int install(struct domain *domain, struct layout *next)
{
    struct shuffle *shuffle = domain->shuffle;
    const uint64_t home = domain->program.code.start, size = domain->program.code.end - home;
    uint8_t *old_home = shuffle->current ? platform_withdraw(home, size) : NULL;
    const int error = platform_publish(next->home, size, home);
    next->home = NULL;
    if (error && old_home)
        platform_publish(old_home, size, home);
    if (error)
        return error;
    if (old_home)
        shuffle->current->home = old_home;
    shuffle->current = next;
    shuffle->copy.code.start = copy_start(domain, next);
    shuffle->copy.code.end = shuffle->copy.code.start + next->drawn.size;
    return 0;
}

/* For a copy that nothing points into. Huge pages that came back unaligned have been split. */
static void retire(const struct domain *domain, struct layout *layout)
{
    const uint64_t start = copy_start(domain, layout), size = layout->drawn.size;
    layout->copy = platform_withdraw(start, size);
    platform_map_zero(start, size, PROT_NONE);
    if ((uint64_t)layout->copy % copy_alignment(domain->shuffle->image))
        unstage(&layout->copy, size);
}

static int switch_to(struct domain *domain, struct layout *next)
{
    const struct move move = {domain->shuffle->current, next};
    code_begin_change(domain);
    mutex_lock(&domain->code_lock);
    const int error = install(domain, next);
    mutex_unlock(&domain->code_lock);
    if (!error)
        control_rewrite(domain, move_word, &move);
    domain->shuffle->used &= error != 0;
    code_end_change(domain);
    return error;
}

int shuffle_now(struct domain *domain, const struct log_source *log)
{
    struct shuffle *shuffle = domain->shuffle;
    mutex_lock(&shuffle->busy);
    struct layout *old = shuffle->current, *next = &shuffle->layouts[old == shuffle->layouts];
    const int64_t began = platform_now(CLOCK_MONOTONIC);
    int error = *log->given_up ? -EINTR : prepare(domain, next);
    const int64_t prepared = platform_now(CLOCK_MONOTONIC);
    int64_t resumed = prepared;
    if (!error) {
        error = switch_to(domain, next);
        resumed = platform_now(CLOCK_MONOTONIC);
        retire(domain, error ? next : old);
    }
    const int64_t pause = resumed - prepared, work = platform_now(CLOCK_MONOTONIC) - began - pause;
    const uint64_t number = shuffle->switches += !error;
    mutex_unlock(&shuffle->busy);
    if (!error)
        log_line(log, OCCLUM_LOG_SHUFFLES,
                 "switch %" PRIu64 ": paused %" PRId64 " ns, worked %" PRId64 " ns beside", number,
                 pause, work);
    return error;
}

const char *shuffle_problem(int error)
{
    return error == -ERANGE ? "no layout was found in which each of its 32-bit fields reaches its "
                              "target and none forms a label"
                            : NULL;
}

/* ---- The first layout, and the last ---------------------------------------------------------- */

static int start(struct domain *domain, uint64_t arena_size)
{
    struct image *image = domain->program.image;
    struct space *space = &domain->space;
    const size_t count = image->pieces.count, words = OCCLUM_LAYOUT_WORDS(count);
    const size_t size = sizeof(struct shuffle) + (2 * words + count) * sizeof(uint32_t);
    const long bytes = (long)(size + 2 * (copy_size(image) + image->checked.code_size));
    if (!quota_charge(space->quota, MAPPINGS, MAPPINGS_USED))
        return -ENOMEM;
    space->fixed_mappings += MAPPINGS_USED;
    if (!quota_charge(space->quota, MEMORY, bytes))
        return -ENOMEM;
    struct shuffle *shuffle = domain->shuffle = calloc(1, size);
    if (!shuffle) {
        quota_refund(space->quota, MEMORY, bytes);
        return -ENOMEM;
    }
    shuffle->image = image_keep(image);
    shuffle->charged = bytes;
    shuffle->arena_end = domain->program.code.start - PAGE;
    shuffle->arena_start = domain->program.code.start - arena_size;
    shuffle->random = (uint32_t *)(shuffle + 1);
    for (size_t i = 0; i < 2; i++)
        shuffle->layouts[i].drawn =
            (occlum_layout){.size = copy_size(image), .words = shuffle->random + count + i * words};
    code_make_live(domain);
    code_link(domain, &shuffle->copy);
    const int error = prepare(domain, shuffle->layouts);
    return error ? error : install(domain, shuffle->layouts);
}

int shuffle_init(struct domain *domain, uint64_t arena_size, const char **why)
{
    const int error = start(domain, arena_size);
    *why = shuffle_problem(error);
    return error ? -ENOMEM : 0;
}

int shuffle_fork(struct domain *child, const struct domain *parent)
{
    const struct shuffle *original = parent->shuffle;
    const int error = start(child, parent->program.code.start - original->arena_start);
    if (error)
        return error;
    control_rewrite(child, move_word, &(struct move){original->current, child->shuffle->current});
    return shuffle_every(child, original->interval, original->log.log, original->log.name);
}

void shuffle_end(struct domain *domain)
{
    struct shuffle *shuffle = domain->shuffle;
    shuffle_stop_timer(shuffle);
    for (struct layout *layout = shuffle->layouts; layout < shuffle->layouts + 2; layout++) {
        unstage(&layout->copy, layout->drawn.size);
        unstage(&layout->home, shuffle->image->checked.code_size);
    }
    code_unlink(domain, &shuffle->copy);
    quota_refund(domain->space.quota, MEMORY, shuffle->charged);
    image_release(shuffle->image);
    free(shuffle);
    domain->shuffle = NULL;
}
