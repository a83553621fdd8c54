#include "base/quota.h"

#include <stdatomic.h>
#include <stdlib.h>

struct quota *quota_new(struct quota *parent)
{
    struct quota *quota = calloc(1, sizeof *quota);
    if (!quota)
        return NULL;
    if (parent) {
        quota->parent = quota_hold(parent);
        for (int i = 0; i < RESOURCES; i++)
            quota->limit[i] = parent->limit[i] * 7 / 8;
    }
    return quota_hold(quota);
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

bool quota_charge(struct quota *quota, enum resource resource, long amount)
{
    bool within = true;
    for (struct quota *q = quota; q; q = q->parent)
        within &= atomic_fetch_add(&q->used[resource], amount) + amount <= q->limit[resource];
    if (!within)
        quota_refund(quota, resource, amount);
    return within;
}

void quota_refund(struct quota *quota, enum resource resource, long amount)
{
    for (; quota; quota = quota->parent)
        quota->used[resource] -= amount;
}
