#include "process/identity/inherit.h"
#include "process/identity/group.h"
#include "process/timer.h"

#include <spawn.h>
#include <stdio.h>
#include <string.h>

static void reset_for_new_program(struct process *process)
{
    for (struct action *action = process->actions; action < process->actions + SIGNALS; action++)
        *action = (struct action){.handler = action->handler == (uint64_t)SIG_IGN};
    process->user.uid.saved = process->user.uid.files = process->user.uid.effective;
    process->user.gid.saved = process->user.gid.files = process->user.gid.effective;
    process->settings.undumpable = process->settings.keeps_capabilities = false;
}

void process_inherit_locked(struct process *child, const struct process *parent, bool forked)
{
    child->family = forked ? parent->family : child->quota;
    child->job = parent->job;
    child->group = parent->group;
    child->session = parent->session;
    child->left_terminal = parent->left_terminal;
    child->user = parent->user;
    child->settings = parent->settings;
    child->settings.death_signal = 0;
    child->settings.adopts = false;
    memcpy(child->actions, parent->actions, sizeof child->actions);
    if (!forked)
        reset_for_new_program(child);
}

int process_apply_attributes(struct process *child, struct process *parent, int flags)
{
    if (flags & POSIX_SPAWN_SETSID) {
        if (flags & POSIX_SPAWN_SETPGROUP) /* a session's leader cannot choose its group */
            return -EPERM;
        child->session = 0; /* its own ID, once it has one */
        child->left_terminal = false;
    }
    if (flags & POSIX_SPAWN_RESETIDS) {
        child->user.uid.effective = child->user.uid.real;
        child->user.gid.effective = child->user.gid.real;
        reset_for_new_program(child);
    }
    runtime_lock(parent->runtime);
    bool allowed = !child->group || group_find_locked(parent, child->group);
    runtime_unlock(parent->runtime);
    return allowed ? 0 : -EPERM;
}

void thread_name_after(struct thread *thread, const char *path)
{
    const char *slash = strrchr(path, '/');
    memset(thread->traits.name, 0, sizeof thread->traits.name);
    snprintf(thread->traits.name, sizeof thread->traits.name, "%s", slash ? slash + 1 : path);
}

void process_exec_locked(struct thread *thread, const uint8_t key_id[32], const char *path)
{
    struct process *process = thread->process;
    if (memcmp(process->key_id, key_id, sizeof process->key_id))
        process->family = process->quota;
    process->has_executed = true;
    reset_for_new_program(process);
    timers_exec_locked(process);
    thread->signal_stack = (struct signal_stack){0};
    thread->robust_list = 0;
    thread_name_after(thread, path);
}
