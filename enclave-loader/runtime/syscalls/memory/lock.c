/* mlock and its kin. The gate holds the address space's lock around each. */
#include "syscalls/calls.h"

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

static int lock_all(struct space *space, enum locking how)
{
    return space_lock(space, space->extents.start, space->extents.end - space->extents.start, how);
}

long sys_mlockall(struct call *call)
{
    struct space *space = &call->thread->domain->space;
    const int flags = (int)call->a[0], both = MCL_CURRENT | MCL_FUTURE;
    const enum locking how = flags & MCL_ONFAULT ? LOCKED_ON_FAULT : LOCKED;
    if (!(flags & both) || (flags & ~(both | MCL_ONFAULT)))
        return -EINVAL;
    int error = check_limit(call, flags & MCL_CURRENT ? space->bytes + space->paid : 0);
    if (!error && (flags & MCL_CURRENT))
        error = lock_all(space, how);
    if (error)
        return error;
    space->future = flags & MCL_FUTURE ? how : UNLOCKED;
    space->future_limit = limit_of(call);
    return 0;
}

long sys_munlockall(struct call *call)
{
    call->thread->domain->space.future = UNLOCKED;
    return lock_all(&call->thread->domain->space, UNLOCKED);
}
