#include "process/process.h"
#include "process/thread.h"

#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>

/* musl keeps a thread ID in 30 bits of a mutex. */
enum { MAX_ID = 1 << 22 };

struct process *process_new(occlum_runtime *runtime, struct quota *parent_quota,
                            const struct limits *limits)
{
    struct process *process = calloc(1, sizeof *process);
    if (!process)
        return NULL;
    process->runtime = runtime;
    process->log = (struct log_source){.log = &runtime->log, .given_up = &process->exiting};
    process->limits = *limits;
    process->descriptors.limit = &process->limits.descriptors;
    process->quota = quota_new(parent_quota);
    if (process->quota) {
        process->quota->starting = true;
        return process;
    }
    process_discard(process);
    return NULL;
}

static void process_free(struct process *process)
{
    quota_put(process->quota);
    free(process->timers);
    free(process);
}

void process_discard(struct process *process)
{
    descriptors_close(&process->descriptors, false);
    view_close(&process->view);
    if (process->domain)
        domain_put(process->domain);
    process_free(process);
}

struct process *process_find_locked(const occlum_runtime *runtime, int pid)
{
    struct process *process = runtime->processes;
    while (process && process->pid != pid)
        process = process->next;
    return process;
}

static bool id_in_use(const occlum_runtime *runtime, int id)
{
    for (const struct process *process = runtime->processes; process; process = process->next)
        if (process->pid == id || process->group == id || process->job == id ||
            thread_find_locked(process, id))
            return true;
    return false;
}

int new_id_locked(occlum_runtime *runtime)
{
    do
        runtime->last_id = runtime->last_id + 1 < MAX_ID ? runtime->last_id + 1 : 2;
    while (id_in_use(runtime, runtime->last_id));
    return runtime->last_id;
}

void process_end_locked(struct process *process, int status)
{
    if (process->exiting)
        return;
    process->exiting = true;
    process->status = status;
    for (const struct thread *thread = process->threads; thread; thread = thread->next)
        platform_kick(thread->cpu);
}

void process_end(struct process *process, int status)
{
    runtime_lock(process->runtime);
    process_end_locked(process, status);
    runtime_unlock(process->runtime);
}

void process_reap_locked(struct process *process)
{
    struct process **link = &process->runtime->processes;
    while (*link != process)
        link = &(*link)->next;
    *link = process->next;
    if (process->parent)
        process->parent->children_cpu_time += process->cpu_time + process->children_cpu_time;
    quota_refund(process->quota, TASKS, 1);
    process_free(process);
}

static struct signal_info child_info(const struct process *child)
{
    bool exited = WIFEXITED(child->status);
    return (struct signal_info){
        .signal = SIGCHLD,
        .code = exited ? CLD_EXITED : CLD_KILLED,
        .id = child->pid,
        .uid = (int)child->runtime->uid,
        .value = (uint64_t)(exited ? WEXITSTATUS(child->status) : WTERMSIG(child->status)),
    };
}

static void become_zombie_locked(struct process *process)
{
    occlum_runtime *runtime = process->runtime;
    for (struct process *other = runtime->processes, *next; other; other = next) {
        next = other->next;
        if (other->job == process->pid)
            process_end_locked(other, SIGKILL);
        if (other->parent != process)
            continue;
        other->parent = NULL;
        if (other->zombie)
            process_reap_locked(other);
    }
    process->zombie = true;
    process->domain = NULL;

    struct process *parent = process->parent;
    bool awaited = process->job == process->pid;
    if (parent) {
        const struct action *action = &parent->actions[SIGCHLD - 1];
        awaited = action->handler != (uint64_t)SIG_IGN && !(action->flags & SA_NOCLDWAIT);
        event_notify(&parent->child_ended);
        signal_send_locked(parent, NULL, child_info(process));
    } else if (awaited) {
        condition_notify(&runtime->process_ended);
    }
    if (!awaited)
        process_reap_locked(process);
}

/* The parent hears before the memory is unmapped, which takes longer than all the rest. */
void process_finish(struct process *process)
{
    occlum_runtime *runtime = process->runtime;
    struct domain *domain = process->domain;
    descriptors_close(&process->descriptors, false);
    view_close(&process->view);
    domain_refund_early(domain);
    runtime_lock(runtime);
    become_zombie_locked(process);
    runtime_unlock(runtime);
    domain_put(domain);
}

uint64_t process_cpu_time(struct process *process)
{
    runtime_lock(process->runtime);
    uint64_t time = process->cpu_time;
    for (const struct thread *thread = process->threads; thread; thread = thread->next)
        time += thread_cpu_time(thread);
    runtime_unlock(process->runtime);
    return time;
}

uint64_t process_children_cpu_time(struct process *process)
{
    runtime_lock(process->runtime);
    uint64_t time = process->children_cpu_time;
    runtime_unlock(process->runtime);
    return time;
}

/* Returns a child's ID, 0 if none has ended, or -ECHILD. */
static int take_child_locked(const struct process *parent, long which, bool keep, struct ended *end)
{
    int result = -ECHILD;
    long group = which ? -which : parent->group;
    for (struct process *child = parent->runtime->processes; child; child = child->next) {
        if (child->parent != parent ||
            (which != -1 && which != child->pid && group != child->group))
            continue;
        result = 0;
        if (!child->zombie)
            continue;
        end->status = child->status;
        end->info = child_info(child);
        end->cpu_time = child->cpu_time + child->children_cpu_time;
        if (!keep)
            process_reap_locked(child);
        return end->info.id;
    }
    return result;
}

int process_wait(struct process *parent, const struct waiter *waiter, long which, int options,
                 struct ended *end)
{
    memset(end, 0, sizeof *end);
    for (int result = 0;;) {
        runtime_lock(parent->runtime);
        uint32_t sequence = parent->child_ended.sequence;
        int found = take_child_locked(parent, which, options & WNOWAIT, end);
        runtime_unlock(parent->runtime);
        if (found || (options & WNOHANG))
            return found;
        if (result) /* after one more look, so that SIGCHLD does not hide its own child */
            return result;
        result = event_wait(&parent->child_ended, sequence, waiter);
    }
}

int process_parent_id(struct process *process)
{
    runtime_lock(process->runtime);
    int pid = process->parent ? process->parent->pid : 1;
    runtime_unlock(process->runtime);
    return pid;
}

static struct process *self_or_child_locked(struct process *caller, int pid)
{
    struct process *found = pid ? process_find_locked(caller->runtime, pid) : caller;
    return found && (found == caller || found->parent == caller) ? found : NULL;
}

int process_group(struct process *caller, int pid)
{
    runtime_lock(caller->runtime);
    const struct process *process = self_or_child_locked(caller, pid);
    int group = process ? process->group : -ESRCH;
    runtime_unlock(caller->runtime);
    return group;
}

int process_set_group(struct process *caller, int pid, int group)
{
    runtime_lock(caller->runtime);
    struct process *process = self_or_child_locked(caller, pid);
    if (process)
        process->group = group ? group : process->pid;
    runtime_unlock(caller->runtime);
    return process ? 0 : -ESRCH;
}
