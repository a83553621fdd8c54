/* The tree of processes: their identities, their ends, and waiting for them. */
#include "syscalls/calls.h"

#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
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
    if (process->quota)
        return process;
    process_discard(process);
    return NULL;
}

static void process_free(struct process *process)
{
    quota_put(process->quota);
    free(process->timers);
    free(process);
}

/* For a process that never started. */
void process_discard(struct process *process)
{
    descriptors_close(&process->descriptors, false);
    view_close(&process->view);
    if (process->domain)
        domain_free(process->domain);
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

/* The first status wins. Each thread leaves by itself, and the last calls process_finish. */
void process_end_locked(struct process *process, int status)
{
    if (process->exiting)
        return;
    process->exiting = true;
    process->status = status;
    for (const struct thread *thread = process->threads; thread; thread = thread->next)
        platform_kick(thread->cpu);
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
    domain_refund(domain);
    runtime_lock(runtime);
    become_zombie_locked(process);
    runtime_unlock(runtime);
    domain_free(domain);
}

uint64_t process_cpu_time(struct process *process)
{
    runtime_lock(process->runtime);
    uint64_t time = process->cpu_time;
    for (const struct thread *thread = process->threads; thread; thread = thread->next)
        time += platform_cpu_nanoseconds(thread->cpu) - thread->cpu_time_at_start;
    runtime_unlock(process->runtime);
    return time;
}

long sys_exit_group(struct call *call)
{
    runtime_lock(call->process->runtime);
    process_end_locked(call->process, W_EXITCODE((int)(call->a[0] & 0xff), 0));
    runtime_unlock(call->process->runtime);
    return 0;
}

struct ended {
    int status;
    struct signal_info info;
    struct rusage usage;
};

/* `which` is as for waitpid. Returns a child's ID, 0 if none has ended, or -ECHILD. */
static long take_child_locked(const struct process *parent, long which, bool keep,
                              struct ended *end)
{
    long result = -ECHILD, group = which ? -which : parent->group;
    for (struct process *child = parent->runtime->processes; child; child = child->next) {
        if (child->parent != parent ||
            (which != -1 && which != child->pid && group != child->group))
            continue;
        result = 0;
        if (!child->zombie)
            continue;
        end->status = child->status;
        end->info = child_info(child);
        end->usage.ru_utime.tv_sec = (time_t)(child->cpu_time / 1000000000);
        end->usage.ru_utime.tv_usec = (long)(child->cpu_time % 1000000000 / 1000);
        if (!keep)
            process_reap_locked(child);
        return end->info.id;
    }
    return result;
}

static long wait_for_child(const struct call *call, long which, int options, struct ended *end)
{
    struct process *process = call->process;
    memset(end, 0, sizeof *end);
    for (long result = 0;;) {
        runtime_lock(process->runtime);
        uint32_t sequence = process->child_ended.sequence;
        long found = take_child_locked(process, which, options & WNOWAIT, end);
        runtime_unlock(process->runtime);
        if (found || (options & WNOHANG))
            return found;
        if (result) /* after one more look, so that SIGCHLD does not hide its own child */
            return result;
        result = event_wait(&process->child_ended, sequence, &call->thread->waiter);
    }
}

long sys_wait4(struct call *call)
{
    struct ended end;
    long pid = wait_for_child(call, (int)call->a[0], (int)call->a[2] & ~WNOWAIT, &end);
    if (pid > 0 &&
        ((call->a[1] && PUT(call->a[1], end.status)) || (call->a[3] && PUT(call->a[3], end.usage))))
        return -EFAULT;
    return pid;
}

long sys_waitid(struct call *call)
{
    long type = (int)call->a[0], id = (int)call->a[1];
    if (!(call->a[3] & WEXITED) || (type != P_ALL && type != P_PID && type != P_PGID) ||
        (type != P_ALL && id < (type == P_PID)))
        return -EINVAL;
    struct ended end;
    long pid = wait_for_child(call,
                              type == P_ALL   ? -1
                              : type == P_PID ? id
                                              : -id,
                              (int)call->a[3], &end);
    return pid < 0 ? pid : call->a[2] ? PUT(call->a[2], end.info) : 0;
}

long sys_getpid(struct call *call)
{
    return call->process->pid;
}

long sys_getppid(struct call *call)
{
    runtime_lock(call->process->runtime);
    long pid = call->process->parent ? call->process->parent->pid : 1;
    runtime_unlock(call->process->runtime);
    return pid;
}

static struct process *self_or_child_locked(const struct call *call)
{
    int pid = (int)call->a[0];
    struct process *found = pid ? process_find_locked(call->process->runtime, pid) : call->process;
    return found && (found == call->process || found->parent == call->process) ? found : NULL;
}

long sys_getpgid(struct call *call)
{
    runtime_lock(call->process->runtime);
    const struct process *process = self_or_child_locked(call);
    long group = process ? process->group : -ESRCH;
    runtime_unlock(call->process->runtime);
    return group;
}

/* A group only selects processes for kill and wait. It confers no right over them. */
long sys_setpgid(struct call *call)
{
    int group = (int)call->a[1];
    if (group < 0)
        return -EINVAL;
    runtime_lock(call->process->runtime);
    struct process *process = self_or_child_locked(call);
    if (process)
        process->group = group ? group : process->pid;
    runtime_unlock(call->process->runtime);
    return process ? 0 : -ESRCH;
}
