#include "process/process.h"
#include "ipc/segment.h"
#include "process/identity/group.h"
#include "process/signals/pending.h"
#include "process/signals/signalfd.h"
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
    process->started = platform_now(CLOCK_BOOTTIME);
    process->descriptors.limit = &process->limits.descriptors;
    process->descriptors.key = process->key_id;
    process->view.caller = (struct caller){process, process->key_id, &process->user, NULL};
    process->quota = quota_new(parent_quota);
    process->family = process->quota;
    process->session = HOST_ID;
    user_init(&process->user, runtime->uid, runtime->gid);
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
    free(process->exe);
    free(process);
}

static void let_go(struct process *process)
{
    view_close(&process->view);
    segments_leave(process->segments);
    if (process->exe_file)
        file_put(process->exe_file);
}

void process_discard(struct process *process)
{
    descriptors_close(&process->descriptors, false);
    let_go(process);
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
        if (process->pid == id || process->group == id || process->session == id ||
            process->job == id || thread_find_locked(process, id))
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

static struct signal_info child_info(const struct process *child, int status)
{
    struct signal_info info = {.signal = SIGCHLD,
                               .code = CLD_KILLED,
                               .id = child->pid,
                               .uid = (int)child->user.uid.real,
                               .value = (uint64_t)WTERMSIG(status)};
    if (WIFCONTINUED(status)) {
        info.code = CLD_CONTINUED;
        info.value = SIGCONT;
    } else if (!WIFSIGNALED(status)) {
        info.code = WIFEXITED(status) ? CLD_EXITED : CLD_STOPPED;
        info.value = (uint64_t)WEXITSTATUS(status);
    }
    return info;
}

/* Returns whether anybody is to wait for the process. */
static bool tell_parent_locked(const struct process *process, int status)
{
    struct process *parent = process->parent;
    if (process->job == process->pid)
        condition_notify(&process->runtime->process_ended);
    if (!parent)
        return process->job == process->pid;
    const struct action *action = &parent->actions[SIGCHLD - 1];
    bool wanted = action->handler != (uint64_t)SIG_IGN;
    event_notify(&parent->child_changed);
    if (wanted && (process->zombie || !(action->flags & SA_NOCLDSTOP)))
        signal_send_locked(parent, NULL, child_info(process, status));
    return wanted && !(action->flags & SA_NOCLDWAIT);
}

void process_report_locked(struct process *process, int status)
{
    process->news = status;
    tell_parent_locked(process, status);
}

static void announce_end_locked(struct process *process)
{
    if (!tell_parent_locked(process, process->status))
        process_reap_locked(process);
}

static void become_zombie_locked(struct process *process)
{
    struct process *guardian = process->parent;
    while (guardian && !guardian->settings.adopts)
        guardian = guardian->parent;
    group_leave_locked(process);
    for (struct process *other = process->runtime->processes, *next; other; other = next) {
        next = other->next;
        if (other->job == process->pid)
            process_end_locked(other, SIGKILL);
        if (other->parent != process)
            continue;
        other->parent = guardian;
        if (other->zombie)
            announce_end_locked(other);
        else if (other->settings.death_signal)
            signal_from_runtime_locked(other, other->settings.death_signal);
    }
    pending_drop(process, &process->pending, UINT64_MAX);
    signalfd_forget_locked(process);
    process->zombie = true;
    process->domain = NULL;
    announce_end_locked(process);
}

/* A daemon that leaves its first process behind would otherwise vanish without a word. */
static void explain_end_of_job(struct process *first)
{
    runtime_lock(first->runtime);
    const struct process *other = first->runtime->processes;
    while (other && (other->job != first->pid || other->exiting))
        other = other->next;
    runtime_unlock(first->runtime);
    if (other)
        log_line(&first->log, OCCLUM_LOG_DENIALS,
                 "its end kills the processes that it started: keep a daemon in the foreground");
}

/* The parent hears before the memory is unmapped, which takes longer than all the rest. */
void process_finish(struct process *process)
{
    occlum_runtime *runtime = process->runtime;
    struct domain *domain = process->domain;
    descriptors_close(&process->descriptors, false);
    network_collect(&runtime->network);
    let_go(process);
    domain_refund_early(domain);
    if (process->job == process->pid)
        explain_end_of_job(process);
    runtime_lock(runtime);
    become_zombie_locked(process);
    runtime_unlock(runtime);
    domain_put(domain);
}

uint64_t process_cpu_time_locked(const struct process *process)
{
    uint64_t time = process->cpu_time;
    for (const struct thread *thread = process->threads; thread; thread = thread->next)
        time += thread_cpu_time(thread);
    return time;
}

uint64_t process_cpu_time(struct process *process)
{
    runtime_lock(process->runtime);
    uint64_t time = process_cpu_time_locked(process);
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

/* The option of waitid that asks for what has happened to the child, or 0 if nothing has. */
static int change_of(const struct process *child)
{
    if (child->zombie)
        return WEXITED;
    return child->exiting || !child->news ? 0 : WIFSTOPPED(child->news) ? WSTOPPED : WCONTINUED;
}

/* Returns a child's ID, 0 if none has changed, or -ECHILD. */
static int take_child_locked(const struct process *parent, long which, int options,
                             struct ended *end)
{
    int result = -ECHILD;
    long group = which ? -which : parent->group;
    for (struct process *child = parent->runtime->processes; child; child = child->next) {
        if (child->parent != parent ||
            (which != -1 && which != child->pid && group != child->group))
            continue;
        if (!child->zombie || (options & WEXITED))
            result = 0;
        if (!(change_of(child) & options))
            continue;
        end->status = child->zombie ? child->status : child->news;
        end->info = child_info(child, end->status);
        end->cpu_time = process_cpu_time_locked(child) + child->children_cpu_time;
        if (!(options & WNOWAIT) && child->zombie)
            process_reap_locked(child);
        else if (!(options & WNOWAIT))
            child->news = 0;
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
        uint32_t sequence = parent->child_changed.sequence;
        int found = take_child_locked(parent, which, options, end);
        runtime_unlock(parent->runtime);
        if (found || (options & WNOHANG))
            return found;
        if (result) /* after one more look, so that SIGCHLD does not hide its own child */
            return result;
        result = event_wait(&parent->child_changed, sequence, waiter);
    }
}

int process_parent_id(struct process *process)
{
    runtime_lock(process->runtime);
    int pid = process->parent ? process->parent->pid : HOST_ID;
    runtime_unlock(process->runtime);
    return pid;
}
