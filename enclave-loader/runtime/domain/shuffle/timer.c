/* Switching at an interval. Each domain has a thread for it, so that none can delay another. */
#include "domain/shuffle/shuffle.h"

#include <stdio.h>

void shuffle_wake(struct shuffle *shuffle)
{
    shuffle->used = true;
    if (!shuffle->idle)
        return;
    mutex_lock(&shuffle->lock);
    condition_notify(&shuffle->changed);
    mutex_unlock(&shuffle->lock);
}

static void sleep_locked(struct shuffle *shuffle, int64_t deadline)
{
    while (!shuffle->ending && platform_now(CLOCK_MONOTONIC) < deadline)
        condition_wait(&shuffle->changed, &shuffle->lock, deadline);
}

/*
 * Waits for the switch after the one that was due at *due, and returns false if the domain ends
 * first. A layout in which no thread has run can have given nothing away, and so stays.
 */
static bool await_turn(struct shuffle *shuffle, int64_t *due)
{
    const int64_t now = platform_now(CLOCK_MONOTONIC);
    *due = *due + shuffle->interval > now ? *due + shuffle->interval : now;
    mutex_lock(&shuffle->lock);
    sleep_locked(shuffle, *due);
    if (!shuffle->used) {
        shuffle->idle = true;
        while (!shuffle->ending && !shuffle->used)
            condition_wait(&shuffle->changed, &shuffle->lock, NEVER);
        shuffle->idle = false;
        sleep_locked(shuffle, *due = platform_now(CLOCK_MONOTONIC) + shuffle->interval);
    }
    mutex_unlock(&shuffle->lock);
    return !shuffle->ending;
}

static void *run(void *argument)
{
    struct domain *domain = argument;
    struct shuffle *shuffle = domain->shuffle;
    bool reported = false;
    for (int64_t due = platform_now(CLOCK_MONOTONIC); await_turn(shuffle, &due);) {
        const int error = shuffle_now(domain, &shuffle->log);
        if (!error || reported || shuffle->ending)
            continue;
        const char *why = shuffle_problem(error);
        log_line(&shuffle->log, OCCLUM_LOG_FAULTS, "it keeps its layout for now: %s",
                 why ? why : platform_shortage_text(platform_take_shortage(error)));
        reported = true;
    }
    return NULL;
}

int shuffle_every(struct domain *domain, int64_t interval, struct log *log, const char *name)
{
    struct shuffle *shuffle = domain->shuffle;
    shuffle->log = (struct log_source){.log = log, .given_up = &shuffle->ending};
    snprintf(shuffle->log.name, sizeof shuffle->log.name, "%s", name);
    shuffle->interval = interval;
    if (!interval || platform_thread_start(&shuffle->timer, run, domain))
        return 0;
    shuffle->interval = 0;
    return -EAGAIN;
}

void shuffle_stop_timer(struct shuffle *shuffle)
{
    if (!shuffle->interval)
        return;
    mutex_lock(&shuffle->lock);
    shuffle->ending = true;
    condition_notify(&shuffle->changed);
    mutex_unlock(&shuffle->lock);
    platform_thread_join(shuffle->timer);
}
