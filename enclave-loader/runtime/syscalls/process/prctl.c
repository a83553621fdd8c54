/* prctl. An option that is not here gives EINVAL, as on a kernel that lacks it. */
#include "syscalls/calls.h"

#include <string.h>
#include <sys/prctl.h>

static int set_name(const struct call *call, char name[NAME_SIZE])
{
    char given[NAME_SIZE] = {0};
    if (copy_string(call->process, given, call->a[1], NAME_SIZE - 1) == -EFAULT)
        return -EFAULT;
    memset(name, 0, NAME_SIZE);
    strcpy(name, given);
    return 0;
}

static int set_flag(bool *flag, uint64_t value, bool inverted)
{
    if (value > 1)
        return -EINVAL;
    *flag = value != inverted;
    return 0;
}

static long control_locked(const struct call *call, struct settings *settings)
{
    const uint64_t value = call->a[1];
    const int adopts = settings->adopts;
    switch ((int)call->a[0]) {
    case PR_SET_NAME:
        return set_name(call, call->thread->traits.name);
    case PR_GET_NAME:
        return PUT(value, call->thread->traits.name);
    case PR_SET_PDEATHSIG:
        if (value > SIGNALS)
            return -EINVAL;
        settings->death_signal = (int)value;
        return 0;
    case PR_GET_PDEATHSIG:
        return PUT(value, settings->death_signal);
    case PR_SET_CHILD_SUBREAPER:
        return set_flag(&settings->adopts, value != 0, false);
    case PR_GET_CHILD_SUBREAPER:
        return PUT(value, adopts);

    /* Nothing here dumps core, has capabilities or gains a user by exec, whatever these say. */
    case PR_SET_DUMPABLE:
        return set_flag(&settings->undumpable, value, true);
    case PR_GET_DUMPABLE:
        return !settings->undumpable;
    case PR_SET_KEEPCAPS:
        return set_flag(&settings->keeps_capabilities, value, false);
    case PR_GET_KEEPCAPS:
        return settings->keeps_capabilities;
    case PR_SET_NO_NEW_PRIVS:
        return value ? set_flag(&settings->no_new_privileges, value, false) : -EINVAL;
    case PR_GET_NO_NEW_PRIVS:
        return settings->no_new_privileges;
    default:
        explain("prctl option %d is not served", (int)call->a[0]);
        return -EINVAL;
    }
}

long sys_prctl(struct call *call)
{
    runtime_lock(call->process->runtime);
    long result = control_locked(call, &call->process->settings);
    runtime_unlock(call->process->runtime);
    return result;
}
