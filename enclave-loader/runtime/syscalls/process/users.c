/* Users and groups. They belong to the whole process, where Linux leaves that to libc. */
#include "syscalls/calls.h"

#include <string.h>

static struct ids *ids_of(const struct call *call)
{
    switch (call->number) {
    case SYS_getgid:
    case SYS_getegid:
    case SYS_getresgid:
    case SYS_setgid:
    case SYS_setregid:
    case SYS_setresgid:
    case SYS_setfsgid:
        return &call->process->user.gid;
    default:
        return &call->process->user.uid;
    }
}

long sys_getuid(struct call *call)
{
    return ids_of(call)->real;
}

long sys_geteuid(struct call *call)
{
    return ids_of(call)->effective;
}

long sys_getresuid(struct call *call)
{
    const struct ids *ids = ids_of(call);
    const unsigned all[] = {ids->real, ids->effective, ids->saved};
    return PUT(call->a[0], all[0]) || PUT(call->a[1], all[1]) ? -EFAULT : PUT(call->a[2], all[2]);
}

static long set_locked(const struct call *call, struct ids *ids, bool root)
{
    const unsigned first = (unsigned)call->a[0], second = (unsigned)call->a[1];
    switch (call->number) {
    case SYS_setuid:
    case SYS_setgid:
        return ids_set(ids, root, first);
    case SYS_setreuid:
    case SYS_setregid:
        return ids_set_two(ids, root, first, second);
    case SYS_setresuid:
    case SYS_setresgid:
        return ids_set_three(ids, root, first, second, (unsigned)call->a[2]);
    default:
        return ids_set_files(ids, root, first);
    }
}

long sys_setuid(struct call *call)
{
    runtime_lock(call->process->runtime);
    long result = set_locked(call, ids_of(call), user_is_root(&call->process->user));
    runtime_unlock(call->process->runtime);
    return result;
}

long sys_getgroups(struct call *call)
{
    const int room = (int)call->a[0];
    runtime_lock(call->process->runtime);
    const struct user user = call->process->user;
    runtime_unlock(call->process->runtime);
    if (room && room < user.group_count)
        return -EINVAL;
    size_t size = room ? (size_t)user.group_count * sizeof *user.groups : 0;
    return copy_out(call->process, call->a[1], user.groups, size) ? -EFAULT : user.group_count;
}

long sys_setgroups(struct call *call)
{
    struct user *user = &call->process->user;
    unsigned groups[MAX_GROUPS] = {0}, count = (unsigned)call->a[0];
    if (!user_is_root(user))
        return -EPERM;
    if (count > MAX_GROUPS)
        return -EINVAL;
    if (copy_in(call->process, groups, call->a[1], count * sizeof *groups))
        return -EFAULT;
    runtime_lock(call->process->runtime);
    memcpy(user->groups, groups, sizeof groups);
    user->group_count = (int)count;
    runtime_unlock(call->process->runtime);
    return 0;
}
