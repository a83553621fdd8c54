#include "domain/fork/fork.h"
#include "domain/control.h"
#include "domain/live/loaded.h"
#include "domain/shuffle/shuffle.h"
#include "domain/vault/vault.h"
#include "platform/pages.h"

static int map_again(const struct extent *extent, uint64_t size, uint64_t to)
{
    const struct source *source = extent->source;
    const int protection = extent->use < 0 ? PROT_NONE : extent->use & READ_WRITE;
    if (!source)
        return platform_map_zero(to, size, protection);
    const uint64_t offset = extent->start + source->shift;
    if (!(extent->use & KIND_SHARED))
        return platform_map_file(to, size, protection, false, source->handle, offset);
    /* Not by its handle, which may have been sealed since, unless the host has no other way. */
    int error = platform_share(extent->start, size, to, extent->use & KIND_LOCKED);
    if (!error || source->pool)
        return error;
    platform_take_shortage(0);
    return platform_map_file(to, size, protection, true, source->handle, offset);
}

static bool copy_source(struct space *child, struct source *source, uint64_t distance)
{
    struct source model = *source;
    model.shift -= distance;
    model.paid_total = &child->paid;
    return source->copy || (model.paid <= space_room(child) && (source->copy = source_new(model)));
}

static int copy_mapping(struct space *child, const struct extents *from, size_t index,
                        const struct spare *spare)
{
    const struct extent *extent = &from->list[index];
    const uint64_t distance = child->extents.start - from->start, to = extent->start + distance;
    const uint64_t size = extent_end(from, index) - extent->start;
    int64_t use = extent->use < 0 ? extent->use : extent->use & ~KIND_LOCKED;
    const bool there = spare ? spare_has(spare, to, to + size, &use) : use < 0;
    if (extent->source && !copy_source(child, extent->source, distance))
        return -ENOMEM;
    struct source *source = extent->source ? extent->source->copy : NULL;
    /* Free ranges too: the first record makes the list, and there may be no other. */
    int error = space_record_source(child, to, size, use, source);
    return error || there ? error : map_again(extent, size, to);
}

/* Gives the child the parent's mappings, with none of what was written to the private ones. */
static int copy_layout(struct space *child, const struct extents *from, const struct spare *spare)
{
    int error = 0;
    for (size_t i = 0; i < from->count && !error; i++)
        error = copy_mapping(child, from, i, spare);
    for (size_t i = 0; i < from->count; i++)
        if (from->list[i].source) {
            source_put(from->list[i].source->copy);
            from->list[i].source->copy = NULL;
        }
    child->extents.last_serial = from->last_serial;
    child->extents.hid_pages = from->hid_pages;
    return error;
}

/* Each word is read once, and is zero or a return site. So it is in the child. */
static int copy_control(struct domain *child, const struct domain *parent)
{
    const struct extents *from = &parent->control.extents;
    const uint64_t distance = child->window.control - parent->window.control;
    for (size_t i = 0; i < from->count; i++) {
        uint64_t start = from->list[i].start, end = extent_end(from, i);
        if (from->list[i].use == USE_FREE)
            continue;
        int error = control_commit_range(child, start + distance, end + distance);
        if (error)
            return error;
        for (uint64_t at = start; at < end; at += sizeof(uint64_t)) {
            uint64_t word = *(const volatile uint64_t *)at;
            if (word)
                *(uint64_t *)(at + distance) = forked_address(child, word);
        }
    }
    return 0;
}

static int fill(struct domain *child, const struct domain *parent, const struct spare *spare)
{
    const uint64_t distance = child->window.base - parent->window.base;
    const struct space *from = &parent->space;
    child->stack_start = parent->stack_start + distance;
    child->stack_end = parent->stack_end + distance;
    child->arguments_start = parent->arguments_start;
    child->arguments_end = parent->arguments_end;
    child->space.extents.start = from->extents.start + distance;
    child->space.extents.end = from->extents.end + distance;
    child->space.limit = from->limit;
    child->space.heap_start = from->heap_start + distance;
    child->space.brk = from->brk + distance;
    module_copy(&child->program, &parent->program, distance);
    int error;
    if ((!spare && (error = module_copy_code(&child->program, &parent->program))) ||
        (error = control_init(child)) ||
        (error = copy_layout(&child->space, &from->extents, spare)) ||
        (error = loaded_copy(child, parent)) || (error = copy_control(child, parent)) ||
        (parent->shuffle && (error = shuffle_fork(child, parent))) ||
        (parent->window.vault && (error = vault_copy(child, parent))))
        return error;
    domain_confine(child);
    return copy_written(&from->extents, &child->space.extents, spare);
}

int domain_fork(struct domain **result, struct domain *parent, struct quota *quota)
{
    if (platform_refuses_returns())
        return -EAGAIN;
    struct spare *spare = spare_take(parent->lineage);
    struct domain *child =
        domain_allocate(parent->convention, false, GS_WINDOW, spare ? &spare->window : NULL, quota);
    if (!child) {
        spare_free(spare, true);
        return -ENOMEM;
    }
    mutex_lock(&parent->space.lock);
    int error = fill(child, parent, spare);
    mutex_unlock(&parent->space.lock);
    spare_free(spare, false);
    if (!error && !child->shuffle) /* a spare window keeps its code */
        child->lineage = lineage_join(parent);
    if (error)
        domain_put(child);
    else
        *result = child;
    return error ? -ENOMEM : 0;
}

void domain_fork_registers(const struct domain *child, const struct domain *parent, uint64_t *reg)
{
    reg[RIP] = forked_address(child, reg[RIP]);
    reg[R15] = forked_address(child, reg[R15]);
    reg[RSP] += child->window.control - parent->window.control;
}
