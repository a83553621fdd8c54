/* Threads, their thread pointers, and futexes. */
#include "syscalls/calls.h"

#include <asm/prctl.h>
#include <linux/futex.h>
#include <sched.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

struct thread *thread_new(struct process *process)
{
    struct thread *thread = calloc(1, sizeof *thread);
    struct cpu *cpu = thread ? platform_cpu_get() : NULL;
    if (!cpu) {
        free(thread);
        return NULL;
    }
    thread->process = process;
    thread->cpu = thread->waiter.cpu = cpu;
    thread->cpu_time_at_start = platform_cpu_nanoseconds(cpu);
    cpu->owner = thread;
    cpu->on_gate = gate;
    cpu->confinement = &process->domain->confinement;
    return thread;
}

/* For a thread that never started. */
void thread_discard(struct thread *thread)
{
    platform_cpu_put(thread->cpu);
    free(thread);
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
    process->cpu_time += platform_cpu_nanoseconds(thread->cpu) - thread->cpu_time_at_start;
    if (--process->thread_count == 0) {
        process->exiting = true;
        return true;
    }
    quota_refund(process->quota, TASKS, 1); /* the last one's is refunded when it is reaped */
    signal_route_locked(process);
    if (thread->clear_tid && !copy_out(process, thread->clear_tid, &(int){0}, sizeof(int)))
        syscall(SYS_futex, thread->clear_tid, FUTEX_WAKE, 1, NULL, NULL, 0);
    return false;
}

static void thread_main(struct cpu *cpu)
{
    struct thread *thread = cpu->owner;
    struct process *process = thread->process;
    occlum_runtime *runtime = process->runtime;
    do {
        platform_run(cpu);
        gate_run_deferred(thread);
    } while (signal_deliver(thread));

    runtime_lock(runtime);
    bool last = thread_remove_locked(thread);
    runtime_unlock(runtime);
    while (thread->frame_count)
        free(thread->frames[--thread->frame_count]);
    free(thread);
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
    for (const struct thread *thread = process->threads; thread; thread = thread->next)
        if (thread->fs_base == base)
            return false;
    return domain_owns(process->domain, base, 1);
}

long sys_arch_prctl(struct call *call)
{
    struct thread *thread = call->thread;
    if ((int)call->a[0] == ARCH_GET_FS)
        return PUT(call->a[1], thread->fs_base);
    if ((int)call->a[0] != ARCH_SET_FS)
        return -EINVAL;
    runtime_lock(call->process->runtime);
    bool usable = call->a[1] == thread->fs_base || fs_usable_locked(call->process, call->a[1]);
    if (usable)
        platform_set_fs(thread->cpu, thread->fs_base = call->a[1]);
    runtime_unlock(call->process->runtime);
    return usable ? 0 : -EPERM;
}

static long add_clone(const struct call *call, struct thread *thread)
{
    struct process *process = call->process;
    uint64_t flags = call->a[0];
    runtime_lock(process->runtime);
    int tid = new_id_locked(process->runtime);
    long result = tid;
    if (!fs_usable_locked(process, thread->fs_base))
        result = -EPERM;
    else if (process->exiting || process->thread_count >= process->limits.threads)
        result = -EAGAIN;
    else if (((flags & CLONE_PARENT_SETTID) && PUT(call->a[2], tid)) ||
             ((flags & CLONE_CHILD_SETTID) && PUT(call->a[3], tid)))
        result = -EFAULT;
    else
        thread_add_locked(thread, tid);
    runtime_unlock(process->runtime);
    return result;
}

/* clone(flags, stack, parent's tid, child's tid, tls). The child starts at the return label. */
long sys_clone(struct call *call)
{
    const uint64_t needed = CLONE_VM | CLONE_FS | CLONE_FILES | CLONE_SIGHAND | CLONE_THREAD;
    const uint64_t optional = CLONE_SYSVSEM | CLONE_DETACHED | CLONE_PARENT_SETTID |
                              CLONE_CHILD_SETTID | CLONE_CHILD_CLEARTID;
    struct process *process = call->process;
    uint64_t flags = call->a[0];
    if ((flags & needed) != needed)
        return -ENOSYS;
    if ((flags & ~(needed | optional)) != CLONE_SETTLS)
        return -EINVAL;
    if (!domain_owns(process->domain, call->a[1], 0))
        return -EFAULT;
    if (!quota_charge(process->quota, TASKS, 1))
        return -EAGAIN;

    long result = -EAGAIN;
    struct thread *thread = thread_new(process);
    if (thread) {
        thread->cpu->context = call->thread->cpu->context;
        thread->cpu->context.reg[RAX] = 0;
        thread->cpu->context.reg[RSP] = call->a[1];
        thread->fs_base = call->a[4];
        thread->clear_tid = flags & CLONE_CHILD_CLEARTID ? call->a[3] : 0;
        thread->mask = call->thread->mask;
        result = add_clone(call, thread);
        (result > 0 ? thread_start : thread_discard)(thread);
    }
    if (result < 0)
        quota_refund(process->quota, TASKS, 1);
    return result;
}

long sys_exit(struct call *call)
{
    struct process *process = call->process;
    runtime_lock(process->runtime);
    if (!process->exiting && call->thread->tid == process->pid)
        process->status = W_EXITCODE((int)(call->a[0] & 0xff), 0);
    runtime_unlock(process->runtime);
    call->thread->exiting = true;
    call->thread->cpu->attention = 1;
    return 0;
}

long sys_gettid(struct call *call)
{
    return call->thread->tid;
}

long sys_set_tid_address(struct call *call)
{
    call->thread->clear_tid = call->a[0];
    return call->thread->tid;
}

long sys_sched_yield(struct call *call)
{
    (void)call;
    return host(sched_yield());
}

/* The host's futexes serve, since no two domains have an address in common. */
long sys_futex(struct call *call)
{
    const struct domain *domain = call->process->domain;
    int operation = (int)call->a[1];
    long fourth = 0, second = 0;
    struct timespec timeout;
    if (!domain_owns(domain, call->a[0], sizeof(uint32_t)))
        return -EFAULT;
    switch (operation & FUTEX_CMD_MASK) {
    case FUTEX_WAIT:
    case FUTEX_WAIT_BITSET:
        if (call->a[3] && GET(timeout, call->a[3]))
            return -EFAULT;
        return host_block(call->thread->cpu, SYS_futex, (long)call->a[0], operation,
                              (long)call->a[2], call->a[3] ? (long)&timeout : 0, 0,
                              (long)call->a[5]);
    case FUTEX_REQUEUE:
    case FUTEX_CMP_REQUEUE:
        if (!domain_owns(domain, call->a[4], sizeof(uint32_t)))
            return -EFAULT;
        fourth = (long)call->a[3];
        second = (long)call->a[4];
        break;
    case FUTEX_WAKE:
    case FUTEX_WAKE_BITSET:
        break;
    default:
        return -ENOSYS;
    }
    return host(syscall(SYS_futex, call->a[0], operation, call->a[2], fourth, second, call->a[5]));
}
