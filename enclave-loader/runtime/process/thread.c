#include "process/thread.h"
#include "domain/control.h"
#include "domain/shuffle/shuffle.h"
#include "platform/code.h"
#include "process/robust.h"
#include "process/start/fork.h"

#include <sched.h>
#include <stdlib.h>

_Thread_local struct thread *thread_calling __attribute__((tls_model("initial-exec")));

static bool on_control_fault(struct cpu *cpu, uint64_t address)
{
    const struct thread *thread = cpu->owner;
    return !control_commit(thread->domain, address);
}

struct thread *thread_new(struct process *process)
{
    if (!quota_charge(process->quota, MAPPINGS, PLATFORM_CPU_MAPPINGS))
        return NULL;
    struct thread *thread = calloc(1, sizeof *thread);
    struct cpu *cpu = thread ? platform_cpu_get() : NULL;
    if (!cpu) {
        free(thread);
        quota_refund(process->quota, MAPPINGS, PLATFORM_CPU_MAPPINGS);
        return NULL;
    }
    thread->process = process;
    thread->domain = domain_hold(process->domain);
    thread->cpu = thread->waiter.cpu = cpu;
    thread->cpu_time_at_start = platform_cpu_nanoseconds(cpu);
    cpu->owner = thread;
    cpu->on_gate = process->runtime->on_gate;
    cpu->on_control_fault = on_control_fault;
    platform_confine(cpu, &thread->domain->confinement);
    stop_join(&thread->domain->stop, &thread->runner, cpu);
    return thread;
}

/* Undoes thread_new, but for the CPU. */
static void thread_free(struct thread *thread)
{
    quota_refund(thread->process->quota, MAPPINGS, PLATFORM_CPU_MAPPINGS);
    stop_part(&thread->domain->stop, &thread->runner);
    domain_put(thread->domain);
    while (thread->frame_count)
        free(thread->frames[--thread->frame_count]);
    free(thread);
}

void thread_discard(struct thread *thread)
{
    platform_cpu_put(thread->cpu);
    thread_free(thread);
}

uint64_t thread_cpu_time(const struct thread *thread)
{
    return platform_cpu_nanoseconds(thread->cpu) - thread->cpu_time_at_start;
}

/* At the end of the list, so that the first thread is the first to be offered a signal. */
void thread_add_locked(struct thread *thread, int tid)
{
    struct process *process = thread->process;
    struct thread **link = &process->threads;
    while (*link)
        link = &(*link)->next;
    *link = thread;
    thread->tid = tid;
    process->thread_count++;
    process->runtime->running++;
    platform_set_fs(thread->cpu, thread->fs_base);
    platform_pin(thread->cpu, &thread->traits.processors);
}

struct thread *thread_find_locked(const struct process *process, int tid)
{
    struct thread *thread = process->threads;
    while (thread && thread->tid != tid)
        thread = thread->next;
    return thread;
}

/* Returns whether it was the last. If not, the process may be gone once the lock is released. */
static bool thread_remove_locked(struct thread *thread)
{
    struct process *process = thread->process;
    struct thread **link = &process->threads;
    while (*link != thread)
        link = &(*link)->next;
    *link = thread->next;
    platform_set_fs(thread->cpu, 0);
    process->cpu_time += thread_cpu_time(thread);
    signal_forget_thread_locked(thread);
    if (--process->thread_count == 0) {
        process->exiting = true;
        vfork_release_locked(process);
        return true;
    }
    condition_notify(&process->threads_changed);
    quota_refund(process->quota, TASKS, 1); /* the last one's is refunded when it is reaped */
    signal_route_locked(process);
    void *word = domain_buffer(thread->domain, thread->clear_tid, sizeof(int));
    if (thread->clear_tid && word && platform_copy(word, &(int){0}, sizeof(int)))
        platform_futex_wake((struct futex){word, true}, 1, FUTEX_ANY);
    return false;
}

/* A detached thread unmaps its own stack, and still makes calls and returns before it exits. */
void thread_unmapped(struct thread *thread, uint64_t start, uint64_t size)
{
    if (!control_release(thread->domain, start, size, thread->cpu->context.reg[RSP])) {
        thread->left_stack = start;
        thread->left_size = size;
    }
}

static void release_left_stack(const struct thread *thread)
{
    mutex_lock(&thread->domain->space.lock);
    control_release(thread->domain, thread->left_stack, thread->left_size, 0);
    mutex_unlock(&thread->domain->space.lock);
}

static void thread_main(struct cpu *cpu)
{
    struct thread *thread = cpu->owner;
    struct process *process = thread->process;
    occlum_runtime *runtime = process->runtime;
    thread_calling = thread;
    do {
        thread_about_to_enter(thread);
        platform_run(cpu);
        thread_just_left(thread);
        if (thread->deferred)
            thread->deferred(thread);
        thread->deferred = NULL;
    } while (signal_deliver(thread));
    robust_release(thread);
    if (thread->left_size)
        release_left_stack(thread);

    runtime_lock(runtime);
    bool last = thread_remove_locked(thread);
    thread_free(thread);
    runtime_unlock(runtime);
    if (last)
        process_finish(process);

    runtime_lock(runtime);
    if (--runtime->running == 0)
        condition_notify(&runtime->process_ended);
    runtime_unlock(runtime);
}

void thread_start(struct thread *thread)
{
    platform_cpu_start(thread->cpu, thread_main);
}

/* An FS base lies in the region, and tells the gate which thread this is. */
static bool fs_usable_locked(const struct process *process, uint64_t base)
{
    for (const struct process *user = process->runtime->processes; user; user = user->next)
        if (user->domain == process->domain) /* a vfork shares one */
            for (const struct thread *thread = user->threads; thread; thread = thread->next)
                if (thread->fs_base == base)
                    return false;
    return domain_owns(process->domain, base, 1);
}

int thread_set_fs(struct thread *thread, uint64_t base)
{
    runtime_lock(thread->process->runtime);
    bool usable = base == thread->fs_base || fs_usable_locked(thread->process, base);
    if (usable)
        platform_set_fs(thread->cpu, thread->fs_base = base);
    runtime_unlock(thread->process->runtime);
    return usable ? 0 : -EPERM;
}

static int add_clone(struct thread *thread, const struct thread *caller, const struct clone *clone)
{
    struct process *process = thread->process;
    runtime_lock(process->runtime);
    int tid = new_id_locked(process->runtime), result = tid;
    if (!fs_usable_locked(process, thread->fs_base))
        result = -EPERM;
    else if (process->exiting || caller->exiting || process->borrows ||
             process->thread_count >= process->limits.threads)
        result = -EAGAIN;
    else if (((clone->flags & CLONE_PARENT_SETTID) &&
              domain_write(thread->domain, clone->parent_tid, &tid, sizeof tid)) ||
             ((clone->flags & CLONE_CHILD_SETTID) &&
              domain_write(thread->domain, clone->child_tid, &tid, sizeof tid)))
        result = -EFAULT;
    else
        thread_add_locked(thread, tid);
    runtime_unlock(process->runtime);
    return result;
}

int thread_clone(const struct thread *caller, const struct clone *clone)
{
    struct process *process = caller->process;
    struct domain *domain = caller->domain;
    if (!domain_owns(domain, clone->stack, 0) || !domain_owns(domain, clone->control_owner, 0))
        return -EFAULT;
    if (!quota_charge(process->quota, TASKS, 1))
        return -EAGAIN;

    int result = -EAGAIN;
    struct thread *thread = thread_new(process);
    if (thread) {
        thread->cpu->context = caller->cpu->context;
        thread->cpu->context.reg[RAX] = 0;
        thread->distance = clone->control_owner - clone->stack;
        thread->gate_return = caller->gate_return;
        thread->fs_base = clone->fs_base;
        thread->clear_tid = clone->flags & CLONE_CHILD_CLEARTID ? clone->child_tid : 0;
        thread->mask = caller->mask;
        thread->traits = caller->traits;
        if (!domain->convention->start(domain, thread->cpu->context.reg, clone->stack,
                                       thread->distance))
            result = add_clone(thread, caller, clone);
        (result > 0 ? thread_start : thread_discard)(thread);
    }
    if (result < 0)
        quota_refund(process->quota, TASKS, 1);
    return result;
}

void thread_exit(struct thread *thread, int status)
{
    struct process *process = thread->process;
    runtime_lock(process->runtime);
    if (!process->exiting && thread->tid == process->pid)
        process->status = status;
    runtime_unlock(process->runtime);
    thread->exiting = true;
    thread->cpu->attention = 1;
}

void thread_violation(struct thread *thread, const char *what)
{
    thread->cpu->attention = 1;
    process_end(thread->process, SIGSEGV);
    log_line(&thread->process->log, OCCLUM_LOG_FAULTS, "SIGSEGV: %s", what);
}

void thread_restore_place(struct thread *thread)
{
    struct context *context = &thread->cpu->context;
    if (thread->changes_seen != thread->domain->changes)
        platform_serialize(); /* the gate's way back does not */
    thread->changes_seen = thread->domain->changes;
    if (thread->domain->shuffle)
        shuffle_note_use(thread->domain->shuffle);
    if ((context->reg[RIP] = code_restore(thread->domain, place_of(context))))
        return;
    thread->cpu->attention = 1;
    if (!thread->exiting && !thread->process->exiting)
        thread_violation(thread, "a thread was to resume in a module that has been unloaded");
}
