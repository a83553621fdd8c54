#include "process/identity/kin.h"
#include "process/thread.h"

#include <string.h>

/* Quotas outlive their processes, so this holds for orphans too. */
bool process_rules_locked(const struct process *ruler, const struct process *target)
{
    const struct quota *quota = target->quota;
    while (quota && quota != ruler->family)
        quota = quota->parent;
    return quota;
}

bool process_may_see_locked(const struct process *viewer, const struct process *target)
{
    return viewer->job == target->job &&
           (!memcmp(viewer->key_id, target->key_id, sizeof viewer->key_id) ||
            process_rules_locked(viewer, target));
}

/* Linux's own rule, so that a worker that has dropped its user cannot signal its master. */
static bool users_allow(const struct process *sender, const struct process *target, int signal)
{
    const struct ids *from = &sender->user.uid, *to = &target->user.uid;
    return user_is_root(&sender->user) || from->real == to->real || from->real == to->saved ||
           from->effective == to->real || from->effective == to->saved ||
           (signal == SIGCONT && sender->session == target->session);
}

static bool is_harmless(const struct process *target, int signal)
{
    return !signal || target->exiting || signal_ignored(target, signal) ||
           target->actions[signal - 1].handler != (uint64_t)SIG_DFL ||
           (target->threads->mask & SIGNAL_BIT(signal));
}

bool process_may_signal_locked(const struct process *sender, const struct process *target,
                               int signal)
{
    return process_may_see_locked(sender, target) && users_allow(sender, target, signal) &&
           (process_rules_locked(sender, target) || is_harmless(target, signal));
}
