#include "process/spawn.h"
#include "domain/control.h"
#include "process/identity/inherit.h"

#include <string.h>

struct process *process_new_child(struct process *parent, uint64_t defaults, int group)
{
    runtime_lock(parent->runtime);
    struct process *child = process_new(parent->runtime, parent->quota, &parent->limits);
    if (child) {
        process_inherit_locked(child, parent, false);
        for (int i = 0; i < SIGNALS; i++)
            if (defaults >> i & 1)
                child->actions[i].handler = (uint64_t)SIG_DFL;
        memcpy(child->key_id, parent->key_id, sizeof child->key_id); /* until it has a program */
        view_inherit(&child->view, &parent->view);
        child->group = group == PARENTS_GROUP ? parent->group : group;
    }
    runtime_unlock(parent->runtime);
    return child;
}

/* Gives the process a domain with the program in it, and a thread that is ready to enter it. */
static int load(struct process *process, const struct process *parent,
                const struct program *program, struct thread **thread, const char **why)
{
    occlum_runtime *runtime = process->runtime;
    struct startup startup = {program->strings, process->user.uid.real, process->user.gid.real};
    struct image *image;
    const _Atomic bool *given_up = &(parent ? parent : process)->exiting;
    int error = admit(&runtime->admission, program->file, given_up, &image, why);
    if (error)
        return error;
    memcpy(process->key_id, image->checked.approval.key_id, sizeof process->key_id);
    error = domain_new(&process->domain, image, limits_memory(&process->limits),
                       limits_stack(&process->limits), process->quota, why);
    if (!error && !(*thread = thread_new(process)))
        error = -EAGAIN;
    if (!error)
        error = startup_prepare(process->domain, image, &startup, &(*thread)->cpu->context);
    image_put(image);
    return error;
}

static int publish(struct thread *thread, struct process *parent)
{
    struct process *process = thread->process;
    occlum_runtime *runtime = process->runtime;
    runtime_lock(runtime);
    int pid = runtime->stopping || (parent && parent->exiting) ? -EAGAIN : new_id_locked(runtime);
    if (pid > 0) {
        process->pid = process->log.id = pid;
        process->parent = parent;
        process->job = parent ? parent->job : pid;
        process->group = process->group ? process->group : pid;
        process->session = process->session ? process->session : pid;
        process->next = runtime->processes;
        runtime->processes = process;
        runtime->started = true;
        thread_add_locked(thread, pid);
    }
    runtime_unlock(runtime);
    return pid;
}

int process_start(struct process *process, struct process *parent, const struct program *program,
                  uint64_t mask, const char **why)
{
    struct thread *thread = NULL;
    size_t length = strlen(program->name), room = sizeof process->log.name - 1;
    strcpy(process->log.name, program->name + (length > room ? length - room : 0));
    if (!quota_charge(process->quota, TASKS, 1)) {
        process_discard(process);
        return -EAGAIN;
    }
    int result = load(process, parent, program, &thread, why);
    if (!result) {
        thread->mask = mask & ~UNBLOCKABLE;
        if (parent)
            thread->traits = thread_calling->traits;
        thread_name_after(thread, program->name);
        thread->fs_base = thread_stack(thread);
        thread->distance = control_first_distance(thread->domain, thread->fs_base);
        process->quota->starting = false;
        result = publish(thread, parent);
    }
    if (result > 0) {
        thread_start(thread);
        return result;
    }
    if (thread)
        thread_discard(thread);
    quota_refund(process->quota, TASKS, 1);
    process_discard(process);
    return result;
}
