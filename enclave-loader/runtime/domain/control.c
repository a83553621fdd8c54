#include "domain/control.h"

enum { GUARD_MAPPINGS = 2, COMMIT_STEP = 4 * PAGE };

int control_init(struct domain *domain)
{
    struct space *control = &domain->control, *data = &domain->space;
    const uint64_t start = domain->window.control;
    *control = (struct space){
        .extents = {.start = start, .end = start + CONTROL_AREA},
        .limit = data->limit,
        .partner = data,
        .quota = data->quota,
    };
    data->partner = control;
    if (!quota_charge(control->quota, MAPPINGS, GUARD_MAPPINGS))
        return -ENOMEM;
    control->fixed_mappings = GUARD_MAPPINGS;
    return space_record(control, window_warm_control(&domain->window), WARM_CONTROL, READ_WRITE);
}

/* At the area's end, in the warm pages, unless the offsets below may belong to another stack. */
uint64_t control_first_distance(const struct domain *domain, uint64_t stack)
{
    const uint64_t end = domain->window.base + GS_WINDOW;
    bool room = end - domain->space.extents.end >= domain->stack_end - domain->stack_start;
    return room ? end - 8 + CONTROL_SKEW - stack : 0;
}

/* Whether a page below one that is needed may be committed with it, and be given back with it. */
static bool worth_committing(const struct domain *domain, uint64_t page)
{
    uint64_t owner = domain->window.base + (page - domain->window.control);
    return extents_free(&domain->control.extents, page, PAGE) &&
           !extents_free(&domain->space.extents, owner, PAGE);
}

static int map(struct domain *domain, uint64_t start, uint64_t end)
{
    domain->window.control_remapped = true;
    int64_t result = space_map(&domain->control, start, end - start, AT_EXACTLY_IF_FREE, READ_WRITE,
                               (struct backing){.file = ZEROS});
    return result < 0 ? (int)result : 0;
}

static int commit(struct domain *domain, uint64_t page)
{
    struct space *control = &domain->control;
    if (!extents_free(&control->extents, page, PAGE)) /* another thread may have been first */
        return extents_mapped(&control->extents, page, PAGE) ? 0 : -EFAULT;
    uint64_t start = page, end = page + PAGE;
    while (end - start < COMMIT_STEP && end - start + PAGE <= space_room(control) &&
           worth_committing(domain, start - PAGE))
        start -= PAGE;
    return map(domain, start, end);
}

int control_commit_range(struct domain *domain, uint64_t start, uint64_t end)
{
    const uint64_t warm = window_warm_control(&domain->window);
    return start < warm ? map(domain, start, end < warm ? end : warm) : 0;
}

int control_commit(struct domain *domain, uint64_t address)
{
    mutex_lock(&domain->space.lock);
    int error = commit(domain, address & -PAGE);
    mutex_unlock(&domain->space.lock);
    return error;
}

void control_rewrite(const struct domain *domain,
                     uint64_t (*new_word)(const struct domain *, uint64_t word, const void *),
                     const void *argument)
{
    const struct extents *extents = &domain->control.extents;
    for (size_t i = 0; i < extents->count; i++) {
        if (extents->list[i].use == USE_FREE)
            continue;
        volatile uint64_t *word = (uint64_t *)extents->list[i].start;
        for (const uint64_t end = extent_end(extents, i); (uint64_t)word < end; word++)
            if (*word)
                *word = new_word(domain, *word, argument);
    }
}

/* Not the page below, which a neighbour uses if it made its own control pointer with no skew. */
bool control_release(struct domain *domain, uint64_t start, uint64_t size, uint64_t in_use)
{
    if (!domain->window.control || size <= CONTROL_SKEW ||
        !extents_free(&domain->space.extents, start, size))
        return true;
    uint64_t first = control_at(domain, start), end = first + size - CONTROL_SKEW;
    if (in_use >= first && in_use <= end)
        return false;
    if (extents_charged(&domain->control.extents, first, end)) {
        domain->window.control_remapped = true;
        space_unmap(&domain->control, first, end - first);
    }
    return true;
}
