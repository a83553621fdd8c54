/*
 * Shares of what the host process has only so much of. A process's use is charged to it and to all
 * its ancestors, and a child's limit is seven eighths of its parent's, so that no one child with
 * its descendants can take all that the parent has.
 */
#ifndef QUOTA_H
#define QUOTA_H

#include <stdbool.h>

enum resource { TASKS, HOST_FILES, MAPPINGS, MEMORY, RESOURCES };

struct quota {
    struct quota *parent;
    _Atomic long references;
    _Atomic long used[RESOURCES];
    long limit[RESOURCES];
};

/* With no parent, the limits are left for the caller to set. */
struct quota *quota_new(struct quota *parent);
struct quota *quota_hold(struct quota *quota);
void quota_put(struct quota *quota);
bool quota_charge(struct quota *quota, enum resource resource, long amount);
void quota_refund(struct quota *quota, enum resource resource, long amount);

#endif
