/* mlock and its kin. The gate holds the address space's lock around each. */
#include "platform/pages.h"
#include "syscalls/calls.h"

enum { FIRST_STACK = 128 << 10 }; /* what Linux maps of a stack before it grows */

/* As on Linux, RLIMIT_MEMLOCK does not bind root. The host's own binds all. */
static uint64_t limit_of(const struct call *call)
{
    struct rlimit limit;
    limits_exchange(call->process, RLIMIT_MEMLOCK, NULL, &limit);
    return user_is_root(&call->process->user) ? RLIM_INFINITY : limit.rlim_cur;
}

static int check_limit(const struct call *call, uint64_t locked)
{
    const uint64_t limit = limit_of(call);
    return !limit ? -EPERM : locked > limit ? -ENOMEM : 0;
}

static long lock_range(const struct call *call, enum locking how)
{
    struct space *space = &call->thread->domain->space;
    const struct extents *extents = &space->extents;
    const uint64_t start = to_host(call->thread->domain, call->a[0] & -PAGE);
    const uint64_t size = PAGE_UP(call->a[0] % PAGE + call->a[1]);
    if (call->a[1] > GS_WINDOW || (size && !extents_mapped(extents, start, size)))
        return -ENOMEM;
    const uint64_t others = extents_locked(extents, extents->start, extents->end) -
                            extents_locked(extents, start, start + size);
    int error = how == UNLOCKED ? 0 : check_limit(call, others + size);
    return error ? error : space_lock(space, start, size, how);
}

long sys_mlock(struct call *call)
{
    return lock_range(call, LOCKED);
}

long sys_mlock2(struct call *call)
{
    const int flags = (int)call->a[2];
    return flags & ~MLOCK_ONFAULT ? -EINVAL : lock_range(call, flags ? LOCKED_ON_FAULT : LOCKED);
}

long sys_munlock(struct call *call)
{
    return lock_range(call, UNLOCKED);
}

/* Where the part of the first thread's stack starts that Linux would have mapped by now. */
static uint64_t stack_in_use(const struct domain *domain)
{
    struct page_run run = {domain->stack_end, 0};
    uint64_t at = domain->stack_start;
    while (at < domain->stack_end && !platform_written(&at, domain->stack_end, &run, 1)) {}
    return run.start - domain->stack_start > FIRST_STACK ? run.start - FIRST_STACK
                                                         : domain->stack_start;
}

/* The rest of that stack alone would fill a usual limit, so it is locked only if there is room. */
static int lock_current(const struct call *call, enum locking how)
{
    struct domain *domain = call->thread->domain;
    struct space *space = &domain->space;
    const uint64_t start = space->extents.start, used = stack_in_use(domain);
    const uint64_t size = space->bytes + space->paid + (domain->stack_end - used);
    int error;
    if ((error = check_limit(call, size)) ||
        (error = space_lock(space, start, domain->stack_start - start, how)) ||
        (error = space_lock(space, used, space->extents.end - used, how)))
        return error;
    if (!check_limit(call, size + (used - domain->stack_start)))
        space_lock(space, domain->stack_start, used - domain->stack_start, LOCKED_ON_FAULT);
    return 0;
}

long sys_mlockall(struct call *call)
{
    struct space *space = &call->thread->domain->space;
    const int flags = (int)call->a[0], both = MCL_CURRENT | MCL_FUTURE;
    const enum locking how = flags & MCL_ONFAULT ? LOCKED_ON_FAULT : LOCKED;
    if (!(flags & both) || (flags & ~(both | MCL_ONFAULT)))
        return -EINVAL;
    int error = flags & MCL_CURRENT ? lock_current(call, how) : check_limit(call, 0);
    if (error)
        return error;
    space->future = flags & MCL_FUTURE ? how : UNLOCKED;
    space->future_limit = limit_of(call);
    return 0;
}

long sys_munlockall(struct call *call)
{
    struct space *space = &call->thread->domain->space;
    space->future = UNLOCKED;
    return space_lock(space, space->extents.start, space->extents.end - space->extents.start,
                      UNLOCKED);
}
