/*
 * Shares of what the host process has only so much of. A process's use is charged to it and to all
 * its ancestors. Two rules keep descendants from starving a process:
 *
 *   - A child's limit is seven eighths of its parent's, so that no one child takes all.
 *   - The last sixteenth of a limit is its owner's reserve, which no descendant can take.
 */
#ifndef BASE_QUOTA_H
#define BASE_QUOTA_H

#include "platform/platform.h"

enum resource { TASKS, HOST_FILES, MAPPINGS, MEMORY, TERMINALS, WATCHERS, WATCHES, RESOURCES };

struct quota {
    struct quota *parent, *root;
    _Atomic long references;
    long limit[RESOURCES];
    enum shortage shortage[RESOURCES]; /* what to report, for a limit that no option has set */
    bool starting; /* the parent is still making the process, and may spend its own reserve on it */

    struct mutex lock; /* the root's guards `used` in the whole tree */
    long used[RESOURCES];
};

/* With no parent, the limits are left for the caller to set. */
struct quota *quota_new(struct quota *parent);

/* For a quota that has no children yet. It only ever lowers the limit. */
void quota_restrict(struct quota *quota, enum resource resource, uint64_t limit);

struct quota *quota_hold(struct quota *quota);
void quota_put(struct quota *quota);
bool quota_charge(struct quota *quota, enum resource resource, long amount);
void quota_refund(struct quota *quota, enum resource resource, long amount);
long quota_used(const struct quota *quota, enum resource resource);

/* Whether a charge would succeed now. For a step that cannot be undone if the charge fails. */
bool quota_has_room(struct quota *quota, enum resource resource, long amount);

/* The most that a charge could be now. */
long quota_room(const struct quota *quota, enum resource resource);

#endif
