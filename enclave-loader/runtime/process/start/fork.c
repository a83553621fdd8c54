#include "process/start/fork.h"
#include "domain/control.h"
#include "domain/fork/fork.h"
#include "process/identity/inherit.h"
#include "process/spawn.h"

#include <sched.h>
#include <stdlib.h>
#include <string.h>

/*
 * An interrupted context may hold addresses in the parent's window that the verifier relies on. So
 * the child gets none of its general registers. It can resume one only from the handler's copy, as
 * if the handler had edited that: at a label, or where the gate was seen to return.
 */
static bool inherit_frames(struct thread *child, const struct thread *parent)
{
    for (int i = 0; i < parent->frame_count; i++) {
        struct signal_frame *frame = aligned_alloc(alignof(struct signal_frame), sizeof *frame);
        if (!frame)
            return false;
        *frame = *parent->frames[i];
        frame->inherited = true;
        uint64_t rip = forked_address(child->domain, frame->context.reg[RIP]);
        memset(frame->context.reg, 0, sizeof frame->context.reg);
        frame->context.reg[RIP] = frame->at_gate_return ? rip : 0;
        child->frames[child->frame_count++] = frame;
    }
    return true;
}

static int inherit_context(struct thread *thread, const struct thread *caller,
                           const struct fork *fork)
{
    struct domain *domain = thread->domain;
    uint64_t *reg = thread->cpu->context.reg;
    thread->cpu->context = caller->cpu->context;
    reg[RAX] = 0;
    thread->fs_base = to_host(domain, to_guest(caller->domain, caller->fs_base));
    thread->mask = caller->mask;
    thread->traits = caller->traits;
    thread->signal_stack = caller->signal_stack;
    thread->distance = caller->distance;
    thread->signal_distance = caller->signal_distance;
    thread->clear_tid = fork->flags & CLONE_CHILD_CLEARTID ? fork->child_tid : 0;
    if (domain != caller->domain) {
        domain_fork_registers(domain, caller->domain, reg);
        if (!inherit_frames(thread, caller))
            return -ENOMEM;
    }
    thread->gate_return = place_of(&thread->cpu->context);
    if (!fork->stack)
        return 0;
    thread->distance = fork->control_owner - fork->stack;
    return domain->convention->start(domain, reg, to_host(domain, fork->stack), thread->distance);
}

/* The descriptors and the memory are those of one moment. */
static int inherit_state(struct process *child, struct thread *caller, bool borrows)
{
    struct process *parent = caller->process;
    const bool pauses = !borrows && parent->thread_count > 1;
    if (pauses)
        stop_all(&caller->domain->stop);
    int error = descriptors_inherit(&child->descriptors, &parent->descriptors);
    if (!error && borrows)
        child->domain = domain_hold(caller->domain);
    else if (!error)
        error = domain_fork(&child->domain, caller->domain, child->quota);
    if (pauses)
        stop_resume(&caller->domain->stop);
    return error;
}

static struct process *new_child(struct process *parent)
{
    struct process *child = process_new_child(parent, 0, PARENTS_GROUP);
    if (!child)
        return NULL;
    runtime_lock(parent->runtime);
    process_inherit_locked(child, parent, true);
    runtime_unlock(parent->runtime);
    memcpy(child->key_id, parent->key_id, sizeof child->key_id);
    strcpy(child->log.name, parent->log.name);
    return child;
}

/* ---- vfork: the child borrows the domain, and the FS base by which the gate knows a thread --- */

void vfork_release_locked(struct process *process)
{
    struct thread *lender = process->lender;
    process->lender = NULL;
    process->borrows = false;
    if (lender) {
        lender->borrower = NULL;
        event_notify(&lender->released);
    }
}

/* A lender that must end leaves its borrower to its own lender, who may not yet run again. */
static void abandon_locked(struct thread *thread)
{
    struct thread *above = thread->process->lender;
    thread->borrower->lender = above;
    if (above)
        above->borrower = thread->borrower;
    thread->process->lender = NULL;
}

/* Signals wait too, but for one that ends the process. */
static void await_release(struct thread *thread)
{
    struct process *process = thread->process;
    runtime_lock(process->runtime);
    while (thread->borrower && !thread->exiting && !process->exiting) {
        uint32_t sequence = thread->released.sequence;
        thread->cpu->attention = 0;
        runtime_unlock(process->runtime);
        event_wait(&thread->released, sequence, &thread->waiter);
        runtime_lock(process->runtime);
    }
    if (thread->borrower)
        abandon_locked(thread);
    else
        platform_set_fs(thread->cpu, thread->fs_base);
    thread->cpu->attention = 1;
    runtime_unlock(process->runtime);
}

/*
 * The child returns from libc's vfork, and its next call overwrites the parent's way back. That
 * word is put back whole, or as zero if its code has gone, so it is still zero or a return site.
 */
static void lend(struct thread *caller, struct thread *child)
{
    struct domain *domain = caller->domain;
    void *way_back = (void *)caller->cpu->context.reg[RSP];
    uint64_t word = 0;
    mutex_lock(&domain->space.lock);
    bool kept =
        control_holds(domain, (uint64_t)way_back) && platform_copy(&word, way_back, sizeof word);
    const struct code_place place = code_save(domain, word);
    mutex_unlock(&domain->space.lock);
    thread_start(child);
    await_release(caller);
    if (!kept || caller->borrower)
        return;
    mutex_lock(&domain->space.lock);
    word = code_restore(domain, place);
    platform_copy(way_back, &word, sizeof word);
    mutex_unlock(&domain->space.lock);
}

static int publish(struct thread *thread, struct thread *caller, bool borrows)
{
    occlum_runtime *runtime = caller->process->runtime;
    runtime_lock(runtime);
    if (borrows)
        platform_set_fs(caller->cpu, 0);
    int pid = process_publish_locked(thread, caller->process);
    if (borrows && pid > 0) {
        thread->process->borrows = true;
        thread->process->lender = caller;
        caller->borrower = thread->process;
    } else if (borrows) {
        platform_set_fs(caller->cpu, caller->fs_base);
    }
    runtime_unlock(runtime);
    return pid;
}

int process_fork(struct thread *caller, const struct fork *fork)
{
    const bool borrows = fork->flags & CLONE_VFORK;
    const struct domain *domain = caller->domain;
    if (fork->stack && (!domain_owns(domain, to_host(domain, fork->stack), 0) ||
                        !domain_owns(domain, to_host(domain, fork->control_owner), 0)))
        return -EFAULT;
    struct process *child = new_child(caller->process);
    if (!child)
        return -ENOMEM;
    if (!quota_charge(child->quota, TASKS, 1)) {
        process_discard(child);
        return -EAGAIN;
    }
    struct thread *thread = NULL;
    int result = inherit_state(child, caller, borrows);
    if (!result)
        result = (thread = thread_new(child)) ? inherit_context(thread, caller, fork) : -EAGAIN;
    if (!result)
        result = publish(thread, caller, borrows);
    if (result < 0) {
        process_abandon(child, thread);
        return result;
    }
    /* As on Linux, a bad pointer is no error here. */
    if (fork->flags & CLONE_PARENT_SETTID)
        domain_write(caller->domain, fork->parent_tid, &result, sizeof result);
    if (fork->flags & CLONE_CHILD_SETTID)
        domain_write(thread->domain, fork->child_tid, &result, sizeof result);
    if (borrows)
        lend(caller, thread);
    else
        thread_start(thread);
    return result;
}
