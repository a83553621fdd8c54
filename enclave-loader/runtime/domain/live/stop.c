#include "domain/live/stop.h"

enum { SPIN_MICROSECONDS = 50 }; /* most stops are over sooner than a sleeper could be woken */

void stop_join(struct stop *stop, struct runner *runner, struct cpu *cpu)
{
    mutex_lock(&stop->lock);
    *runner = (struct runner){.cpu = cpu, .next = stop->runners};
    stop->runners = runner;
    stop->parties++;
    mutex_unlock(&stop->lock);
}

void stop_part(struct stop *stop, struct runner *runner)
{
    mutex_lock(&stop->lock);
    struct runner **link = &stop->runners;
    while (*link != runner)
        link = &(*link)->next;
    *link = runner->next;
    stop->parties--;
    mutex_unlock(&stop->lock);
}

static void await_change_locked(struct stop *stop, const _Atomic uint32_t *word)
{
    const uint32_t value = *word;
    mutex_unlock(&stop->lock);
    platform_spin(word, value, SPIN_MICROSECONDS);
    mutex_lock(&stop->lock);
    while (*word == value)
        condition_wait(&stop->changed, &stop->lock, NEVER);
}

static bool any_inside_locked(const struct stop *stop)
{
    const struct runner *runner = stop->runners;
    while (runner && !runner->inside)
        runner = runner->next;
    return runner;
}

void stop_all(struct stop *stop)
{
    mutex_lock(&stop->lock);
    for (const uint32_t ticket = stop->tickets++; ticket != stop->turn || stop->waiting;)
        condition_wait(&stop->changed, &stop->lock, NEVER);
    stop->stopping = true;
    for (const struct runner *runner = stop->runners; runner; runner = runner->next)
        if (runner->inside)
            platform_nudge(runner->cpu);
    while (any_inside_locked(stop))
        await_change_locked(stop, &stop->arrivals);
    mutex_unlock(&stop->lock);
}

void stop_resume(struct stop *stop)
{
    mutex_lock(&stop->lock);
    stop->turn++;
    stop->stopping = false;
    mutex_unlock(&stop->lock);
    condition_notify(&stop->changed);
}

void stop_arrive(struct stop *stop, struct runner *runner, bool enters)
{
    mutex_lock(&stop->lock);
    runner->inside = false;
    stop->arrivals++;
    condition_notify(&stop->changed);
    if (enters && stop->stopping) {
        stop->waiting++;
        await_change_locked(stop, &stop->stopping);
        if (--stop->waiting == 0 && stop->tickets != stop->turn)
            condition_notify(&stop->changed);
    }
    runner->cpu->attention &= ~(uint32_t)NUDGED;
    runner->inside = enters;
    mutex_unlock(&stop->lock);
}
