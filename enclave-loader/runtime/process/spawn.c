#include "process/spawn.h"
#include "ipc/segment.h"
#include "process/identity/group.h"
#include "process/identity/inherit.h"

#include <string.h>

struct process *process_new_child(struct process *parent, uint64_t defaults, int group)
{
    runtime_lock(parent->runtime);
    struct process *child = process_new(parent->runtime, parent->quota, &parent->limits);
    if (child) {
        process_inherit_locked(child, parent, false);
        group_begin_child_locked(parent);
        for (int i = 0; i < SIGNALS; i++)
            if (defaults >> i & 1)
                child->actions[i].handler = (uint64_t)SIG_DFL;
        memcpy(child->key_id, parent->key_id, sizeof child->key_id); /* until it has a program */
        child->after_other_key = parent->after_other_key;
        view_inherit(&child->view, &parent->view);
        child->segments = segments_join(parent->segments);
        child->exe = strdup(parent->exe);
        child->exe_file = parent->exe_file ? file_hold(parent->exe_file) : NULL;
        child->group = group == PARENTS_GROUP ? parent->group : group;
    }
    runtime_unlock(parent->runtime);
    if (!child || child->exe)
        return child;
    process_discard(child);
    return NULL;
}

int process_publish_locked(struct thread *thread, struct process *parent)
{
    struct process *process = thread->process;
    occlum_runtime *runtime = process->runtime;
    if (runtime->stopping || (parent && parent->exiting))
        return -EAGAIN;
    const int pid = process->pid = process->log.id = new_id_locked(runtime);
    process->quota->starting = false;
    process->parent = parent;
    process->job = parent ? parent->job : pid;
    group_enter_locked(process);
    process->next = runtime->processes;
    runtime->processes = process;
    runtime->started = true;
    thread_add_locked(thread, pid);
    group_catch_up_locked(process);
    return pid;
}

void process_abandon(struct process *process, struct thread *thread)
{
    if (thread)
        thread_discard(thread);
    quota_refund(process->quota, TASKS, 1);
    process_discard(process);
}

static int cannot_shuffle(const struct domain *domain, const char **why)
{
    *why = domain->window.mpx ? "the mpx profile cannot be shuffled: "
                                "build it with occlum-cc --profile=gs --shuffle"
           : !domain->convention->split
               ? "a program of policy 1 cannot be shuffled: "
                 "build it with occlum-cc --policy=2 --shuffle"
               : "it has no table of pieces to shuffle: link it with occlum-cc --shuffle";
    return -EINVAL;
}

int process_start(struct process *process, struct process *parent, const struct program *program,
                  uint64_t mask, const char **why)
{
    struct thread *thread = NULL;
    struct loaded loaded;
    if (!quota_charge(process->quota, TASKS, 1)) {
        process_discard(process);
        return -EAGAIN;
    }
    int result = parent || (process->segments = segments_new()) ? 0 : -ENOMEM;
    if (!result)
        result = program_load(&loaded, process, program, &(parent ? parent : process)->exiting, why);
    if (!result) {
        program_swap(process, &loaded, program->name);
        program_forget(loaded.exe, loaded.exe_file);
        if (!parent && process->limits.shuffle_interval && !process->domain->shuffle)
            result = cannot_shuffle(process->domain, why);
        else
            result = (thread = thread_new(process)) ? 0 : -EAGAIN;
    }
    if (!result) {
        program_enter(thread, &loaded);
        thread->mask = mask & ~UNBLOCKABLE;
        if (parent)
            thread->traits = thread_calling->traits;
        thread_name_after(thread, program->name);
        runtime_lock(process->runtime);
        result = process_publish_locked(thread, parent);
        runtime_unlock(process->runtime);
    }
    if (result > 0)
        thread_start(thread);
    else
        process_abandon(process, thread);
    return result;
}
