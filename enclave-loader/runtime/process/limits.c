#include "process/limits.h"
#include "process/process.h"
#include "process/signals/pending.h"

void limits_init(struct limits *limits, uint64_t memory, uint64_t stack, uint64_t threads,
                 uint64_t descriptors)
{
    for (int i = 0; i < RLIM_NLIMITS; i++)
        limits->of[i] = (struct rlimit){RLIM_INFINITY, RLIM_INFINITY};
    limits->of[RLIMIT_CORE] = (struct rlimit){0, 0};
    limits->of[RLIMIT_SIGPENDING] = (struct rlimit){MAX_QUEUED_SIGNALS, MAX_QUEUED_SIGNALS};
    limits->of[RLIMIT_AS] = limits->of[RLIMIT_DATA] = (struct rlimit){memory, memory};
    limits->of[RLIMIT_STACK] = (struct rlimit){stack, stack};
    limits->of[RLIMIT_NOFILE] = (struct rlimit){descriptors, descriptors};
    limits->threads = threads;
    limits->descriptors = descriptors;
}

uint64_t limits_memory(const struct limits *limits)
{
    uint64_t space = limits->of[RLIMIT_AS].rlim_cur, data = limits->of[RLIMIT_DATA].rlim_cur;
    return (space < data ? space : data) & -PAGE;
}

uint64_t limits_stack(const struct limits *limits)
{
    return limits->of[RLIMIT_STACK].rlim_cur & -PAGE;
}

/* To accept a new value for any other would promise what nothing enforces. */
static bool can_change(int resource)
{
    return resource == RLIMIT_AS || resource == RLIMIT_DATA || resource == RLIMIT_STACK ||
           resource == RLIMIT_NOFILE || resource == RLIMIT_MEMLOCK;
}

static int set(struct limits *limits, int resource, struct rlimit wanted, struct rlimit old)
{
    /* Programs write this for "as it is", since on Linux most hard limits are infinite. */
    if (wanted.rlim_max == RLIM_INFINITY)
        wanted.rlim_max = old.rlim_max;
    if (wanted.rlim_max > old.rlim_max || wanted.rlim_cur > wanted.rlim_max)
        return -EPERM;
    if (!can_change(resource))
        return wanted.rlim_cur == old.rlim_cur ? 0 : -EPERM;
    limits->of[resource] = wanted;
    limits->descriptors = limits->of[RLIMIT_NOFILE].rlim_cur;
    return 0;
}

int limits_exchange(struct process *process, int resource, const struct rlimit *wanted,
                    struct rlimit *old)
{
    if (resource < 0 || resource >= RLIM_NLIMITS || (wanted && wanted->rlim_cur > wanted->rlim_max))
        return -EINVAL;
    uint64_t tasks = (uint64_t)process->quota->limit[TASKS];
    runtime_lock(process->runtime);
    *old = resource == RLIMIT_NPROC ? (struct rlimit){tasks, tasks} : process->limits.of[resource];
    int error = wanted ? set(&process->limits, resource, *wanted, *old) : 0;
    runtime_unlock(process->runtime);
    return error;
}
