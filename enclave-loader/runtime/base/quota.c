#include "base/quota.h"

#include <stdlib.h>

struct quota *quota_new(struct quota *parent)
{
    struct quota *quota = calloc(1, sizeof *quota);
    if (!quota)
        return NULL;
    quota->root = parent ? parent->root : quota;
    if (parent) {
        quota->parent = quota_hold(parent);
        for (int i = 0; i < RESOURCES; i++) {
            quota->limit[i] = parent->limit[i] * 7 / 8;
            quota->shortage[i] = parent->shortage[i];
        }
    }
    return quota_hold(quota);
}

void quota_restrict(struct quota *quota, enum resource resource, uint64_t limit)
{
    if (limit > (uint64_t)quota->limit[resource])
        return;
    quota->limit[resource] = (long)limit;
    quota->shortage[resource] = NO_SHORTAGE;
}

struct quota *quota_hold(struct quota *quota)
{
    quota->references++;
    return quota;
}

void quota_put(struct quota *quota)
{
    while (quota && --quota->references == 0) {
        struct quota *parent = quota->parent;
        free(quota);
        quota = parent;
    }
}

/* Reserves add up along the way, so that each ancestor's is still there for it in all above it. */
static long room_locked(const struct quota *quota, enum resource resource)
{
    long room = quota->limit[resource] - quota->used[resource], reserved = 0;
    for (const struct quota *above = quota->parent; above; above = above->parent) {
        if (above != quota->parent || !quota->starting)
            reserved += (above->limit[resource] + 8) / 16;
        long left = above->limit[resource] - above->used[resource] - reserved;
        room = left < room ? left : room;
    }
    return room > 0 ? room : 0;
}

static void add_locked(struct quota *quota, enum resource resource, long amount)
{
    for (; quota; quota = quota->parent)
        quota->used[resource] += amount;
}

bool quota_charge(struct quota *quota, enum resource resource, long amount)
{
    mutex_lock(&quota->root->lock);
    bool within = amount <= room_locked(quota, resource);
    if (within)
        add_locked(quota, resource, amount);
    mutex_unlock(&quota->root->lock);
    if (!within)
        platform_note_shortage(quota->shortage[resource]);
    return within;
}

void quota_refund(struct quota *quota, enum resource resource, long amount)
{
    mutex_lock(&quota->root->lock);
    add_locked(quota, resource, -amount);
    mutex_unlock(&quota->root->lock);
}

bool quota_has_room(struct quota *quota, enum resource resource, long amount)
{
    bool within = quota_charge(quota, resource, amount);
    if (within)
        quota_refund(quota, resource, amount);
    return within;
}

long quota_used(const struct quota *quota, enum resource resource)
{
    mutex_lock(&quota->root->lock);
    long used = quota->used[resource];
    mutex_unlock(&quota->root->lock);
    return used;
}

long quota_room(const struct quota *quota, enum resource resource)
{
    mutex_lock(&quota->root->lock);
    long room = room_locked(quota, resource);
    mutex_unlock(&quota->root->lock);
    return room;
}
