#include "process/signals/pending.h"
#include "process/process.h"

#include <stdlib.h>

struct queued_signal {
    struct queued_signal *next;
    struct signal_info info;
};

int pending_add(struct process *process, struct pending *pending, struct signal_info info)
{
    if (!(pending->set & SIGNAL_BIT(info.signal))) {
        pending->set |= SIGNAL_BIT(info.signal);
        pending->info[info.signal - 1] = info;
        return 0;
    }
    struct queued_signal *queued = malloc(sizeof *queued), **link = &pending->queue;
    if (!queued || process->queued_signals == MAX_QUEUED_SIGNALS ||
        !quota_charge(process->quota, MEMORY, sizeof *queued)) {
        free(queued);
        return -EAGAIN;
    }
    while (*link)
        link = &(*link)->next;
    *queued = (struct queued_signal){.info = info};
    *link = queued;
    process->queued_signals++;
    return 0;
}

static void remove_queued(struct process *process, struct queued_signal **link)
{
    struct queued_signal *queued = *link;
    *link = queued->next;
    free(queued);
    process->queued_signals--;
    quota_refund(process->quota, MEMORY, sizeof *queued);
}

struct signal_info pending_take(struct process *process, struct pending *pending, uint64_t set)
{
    struct signal_info *first = &pending->info[__builtin_ctzll(pending->set & set)], taken = *first;
    struct queued_signal **link = &pending->queue;
    while (*link && (*link)->info.signal != taken.signal)
        link = &(*link)->next;
    if (*link) {
        *first = (*link)->info;
        remove_queued(process, link);
    } else {
        pending->set &= ~SIGNAL_BIT(taken.signal);
    }
    return taken;
}

void pending_drop(struct process *process, struct pending *pending, uint64_t set)
{
    pending->set &= ~set;
    for (struct queued_signal **link = &pending->queue; *link;)
        if (set & SIGNAL_BIT((*link)->info.signal))
            remove_queued(process, link);
        else
            link = &(*link)->next;
}

static bool is_of_timer(const struct signal_info *info, int signal, int timer)
{
    return info->signal == signal && info->code == SI_TIMER && info->id == timer;
}

struct signal_info *pending_of_timer(struct pending *pending, int signal, int timer)
{
    if (!(pending->set & SIGNAL_BIT(signal)))
        return NULL;
    if (is_of_timer(&pending->info[signal - 1], signal, timer))
        return &pending->info[signal - 1];
    for (struct queued_signal *queued = pending->queue; queued; queued = queued->next)
        if (is_of_timer(&queued->info, signal, timer))
            return &queued->info;
    return NULL;
}
