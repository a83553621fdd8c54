/*
 * The scheduler's calls. Affinity takes effect. A policy or a nice value is only remembered: the
 * host's threads are reused, and could not be given their priority back.
 */
#include "process/identity/kin.h"
#include "syscalls/calls.h"

#include <linux/membarrier.h>
#include <sched.h>
#include <string.h>

enum { LEAST_NICE = -20, MOST_NICE = 19, NICE_BIAS = 20, HIGHEST_PRIORITY = 99 };

static bool may_change_locked(const struct process *caller, const struct process *target)
{
    return process_rules_locked(caller, target) && process_may_signal_locked(caller, target, 0);
}

/* Runs `serve` under the runtime's lock, on the thread that the first argument names. */
static long on_thread(const struct call *call, bool changes,
                      long (*serve)(const struct call *call, struct thread *thread))
{
    const struct process *caller = call->process;
    const int tid = (int)call->a[0];
    if (tid < 0)
        return -EINVAL;
    runtime_lock(caller->runtime);
    struct thread *thread = tid ? NULL : call->thread;
    for (const struct process *other = caller->runtime->processes; other && !thread;
         other = other->next)
        thread = thread_find_locked(other, tid);
    long result = !thread || !process_may_see_locked(caller, thread->process) ? -ESRCH
                  : changes && !may_change_locked(caller, thread->process)    ? -EPERM
                                                                              : serve(call, thread);
    runtime_unlock(caller->runtime);
    return result;
}

static bool is_real_time(int policy)
{
    return policy == SCHED_FIFO || policy == SCHED_RR;
}

static bool is_policy(int policy)
{
    return policy == SCHED_OTHER || policy == SCHED_BATCH || policy == SCHED_IDLE ||
           is_real_time(policy);
}

long sys_sched_get_priority_max(struct call *call)
{
    int policy = (int)call->a[0];
    int bound = call->number == SYS_sched_get_priority_max ? HIGHEST_PRIORITY : 1;
    return !is_policy(policy) ? -EINVAL : is_real_time(policy) ? bound : 0;
}

static long set_policy(const struct call *call, struct thread *thread)
{
    bool keeps = call->number == SYS_sched_setparam;
    int policy = keeps ? thread->traits.policy : (int)call->a[1], priority;
    uint64_t address = call->a[keeps ? 1 : 2];
    if (!address)
        return -EINVAL;
    if (GET(priority, address))
        return -EFAULT;
    if (!is_policy(policy) || priority < 0 || priority > HIGHEST_PRIORITY ||
        is_real_time(policy) != (priority > 0))
        return -EINVAL;
    if (is_real_time(policy)) {
        explain("real-time scheduling is never allowed");
        return -EPERM;
    }
    thread->traits.policy = policy;
    return 0;
}

long sys_sched_setscheduler(struct call *call)
{
    return on_thread(call, true, set_policy);
}

static long get_policy(const struct call *call, struct thread *thread)
{
    const int priority = 0;
    const struct timespec slice = to_timespec(SECOND / 250);
    if (call->number == SYS_sched_getparam)
        return call->a[1] ? PUT(call->a[1], priority) : -EINVAL;
    return call->number == SYS_sched_getscheduler ? thread->traits.policy : PUT(call->a[1], slice);
}

long sys_sched_getscheduler(struct call *call)
{
    return on_thread(call, false, get_policy);
}

/* Cuts a set down to what the host allows, and returns whether anything is left. */
static bool restrict_to(struct processors *set, const struct processors *allowed)
{
    uint64_t any = 0;
    for (size_t i = 0; i < sizeof set->bits / sizeof *set->bits; i++)
        any |= set->bits[i] &= allowed->bits[i];
    return any;
}

static long get_affinity(const struct call *call, struct thread *thread)
{
    struct processors allowed, set = thread->traits.processors;
    const unsigned room = (unsigned)call->a[1];
    int size = platform_processors(&allowed);
    if (size < 0 || room < (unsigned)size || room % sizeof *set.bits)
        return -EINVAL;
    const struct processors *answer = restrict_to(&set, &allowed) ? &set : &allowed;
    return copy_out(call->process, call->a[2], answer, (size_t)size) ? -EFAULT : size;
}

long sys_sched_getaffinity(struct call *call)
{
    return on_thread(call, false, get_affinity);
}

static long set_affinity(const struct call *call, struct thread *thread)
{
    struct processors allowed, set = {0};
    const unsigned size = (unsigned)call->a[1];
    if (copy_in(call->process, &set, call->a[2], size < sizeof set ? size : sizeof set))
        return -EFAULT;
    platform_processors(&allowed);
    int error = restrict_to(&set, &allowed) ? platform_pin(thread->cpu, &set) : -EINVAL;
    if (!error)
        thread->traits.processors = set;
    return error;
}

long sys_sched_setaffinity(struct call *call)
{
    return on_thread(call, true, set_affinity);
}

long sys_getcpu(struct call *call)
{
    const int processor = platform_processor(), node = 0;
    if (call->a[0] && PUT(call->a[0], processor))
        return -EFAULT;
    return call->a[1] ? PUT(call->a[1], node) : 0;
}

static bool is_selected(const struct call *call, const struct thread *thread)
{
    const struct process *process = thread->process;
    const int who = (int)call->a[1];
    switch ((int)call->a[0]) {
    case PRIO_PROCESS:
        return thread->tid == (who ? who : call->thread->tid);
    case PRIO_PGRP:
        return process->group == (who ? who : call->process->group);
    default:
        return process->user.uid.real == (who ? (unsigned)who : call->process->user.uid.real);
    }
}

/* Takes the result for the threads so far, and returns it for one more. */
static long visit_priority(const struct call *call, struct thread *thread, long result)
{
    if (call->number == SYS_getpriority)
        return NICE_BIAS - thread->traits.nice > result ? NICE_BIAS - thread->traits.nice : result;
    int nice = (int)call->a[2];
    nice = nice < LEAST_NICE ? LEAST_NICE : nice > MOST_NICE ? MOST_NICE : nice;
    if (!may_change_locked(call->process, thread->process))
        return -EPERM;
    if (nice < thread->traits.nice && !user_is_root(&call->process->user))
        return -EACCES;
    thread->traits.nice = nice;
    return result == -ESRCH ? 0 : result;
}

long sys_getpriority(struct call *call)
{
    occlum_runtime *runtime = call->process->runtime;
    long result = -ESRCH;
    if ((unsigned)call->a[0] > PRIO_USER)
        return -EINVAL;
    runtime_lock(runtime);
    for (const struct process *process = runtime->processes; process; process = process->next)
        for (struct thread *thread = process->threads; thread; thread = thread->next)
            if (is_selected(call, thread) && process_may_see_locked(call->process, process))
                result = visit_priority(call, thread, result);
    runtime_unlock(runtime);
    return result;
}

long sys_membarrier(struct call *call)
{
    const int barriers = MEMBARRIER_CMD_GLOBAL | MEMBARRIER_CMD_PRIVATE_EXPEDITED;
    if ((int)call->a[1])
        return -EINVAL;
    switch ((int)call->a[0]) {
    case MEMBARRIER_CMD_QUERY:
        return barriers | MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED;
    case MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED:
        return 0;
    case MEMBARRIER_CMD_GLOBAL:
    case MEMBARRIER_CMD_PRIVATE_EXPEDITED:
        return platform_barrier();
    default:
        return -EINVAL;
    }
}
