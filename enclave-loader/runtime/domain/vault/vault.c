#include "domain/vault/vault.h"
#include "domain/space/change.h"
#include "platform/pages.h"

enum { AREA_MAPPINGS = 1, BLOCK_MAPPINGS = 2 }; /* a block splits the reservation */

/*
 * Each block has a use of its own, so that neighbours stay apart. It is odd if there is no alias.
 * Its low bits hold PROT_EXEC, and so equal no kind.
 */
static int64_t new_use(struct extents *extents, bool alias)
{
    return USE_VAULT - extents_new_use(extents, 0) - alias;
}

static bool has_alias(int64_t use)
{
    return use % 2 == 0;
}

static uint64_t inside(const struct domain *domain, uint64_t address)
{
    return domain->window.vault + (uint32_t)address;
}

static bool take_mappings(struct space *space, size_t count)
{
    if (!quota_charge(space->quota, MAPPINGS, (long)count))
        return false;
    space->fixed_mappings += count;
    return true;
}

int vault_init(struct domain *domain)
{
    return take_mappings(&domain->space, AREA_MAPPINGS) ? window_add_vault(&domain->window)
                                                        : -ENOMEM;
}

/* The alias comes first, and read-only, since other threads run meanwhile. */
static int map(const struct domain *domain, uint64_t start, uint64_t size, bool alias)
{
    const uint64_t block = inside(domain, start);
    if (!alias)
        return platform_map_zero(block, size, READ_WRITE);
    int error;
    if ((error = platform_map_shared(start, size, PROT_READ)) ||
        (error = platform_share(start, size, block, false)))
        return error;
    return platform_protect(block, size, READ_WRITE);
}

/* Fresh pages in both places wipe it. If the host refuses, the block stays, and stays charged. */
static int drop(struct domain *domain, uint64_t start, uint64_t size)
{
    struct space *space = &domain->space;
    int error;
    if ((error = platform_map_zero(inside(domain, start), size, PROT_NONE)) ||
        (error = put_nothing(space, start, start + size)))
        return error;
    quota_refund(space->quota, MAPPINGS, BLOCK_MAPPINGS);
    space->fixed_mappings -= BLOCK_MAPPINGS;
    return (int)change_settle(space, 0);
}

int64_t vault_allocate(struct domain *domain, uint64_t start, uint64_t size, bool alias)
{
    struct space *space = &domain->space;
    struct extents *extents = &space->extents;
    const bool placed = start != 0;
    start = placed ? start : extents_find_free(extents, size);
    if (!extents_free(extents, start, size))
        return placed ? -EEXIST : -ENOMEM;
    if (!change_prepare(space, size, 1) || !take_mappings(space, BLOCK_MAPPINGS))
        return change_settle(space, -ENOMEM);
    extents_set(extents, start, start + size, new_use(extents, alias), NULL);
    const int error = map(domain, start, size, alias);
    if (error)
        drop(domain, start, size);
    return error ? error : (int64_t)start;
}

/*
 * Only a whole block, since the host keeps all of a shared mapping's pages while one is mapped. One
 * that took the place of part of a data segment stays, since code may rely on its address.
 */
int vault_free(struct domain *domain, uint64_t start, uint64_t size)
{
    const struct extents *extents = &domain->space.extents;
    const size_t i = extent_at(extents, start);
    if (extents->list[i].use > USE_VAULT || extents->list[i].start != start ||
        extent_end(extents, i) - start != size)
        return -EINVAL;
    return start < domain->stack_start ? -EPERM : drop(domain, start, size);
}

int vault_copy(struct domain *child, const struct domain *parent)
{
    const struct extents *extents = &child->space.extents;
    int error = vault_init(child);
    for (size_t i = 0; i < extents->count && !error; i++) {
        const struct extent *block = &extents->list[i];
        const uint64_t start = block->start, size = extent_end(extents, i) - start;
        if (block->use <= USE_VAULT &&
            (!take_mappings(&child->space, BLOCK_MAPPINGS) ||
             map(child, start, size, has_alias(block->use)) ||
             !platform_copy((void *)inside(child, start), (void *)inside(parent, start), size)))
            error = -ENOMEM;
    }
    return error;
}

bool vault_stands_at(struct domain *domain, uint64_t address)
{
    if (!domain->window.vault || !domain_owns(domain, address, 1))
        return false;
    mutex_lock(&domain->space.lock);
    const bool found = extents_in_vault(&domain->space.extents, address, address + 1);
    mutex_unlock(&domain->space.lock);
    return found;
}
