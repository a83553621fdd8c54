/* Threads, and their thread pointers. */
#ifndef PROCESS_THREAD_H
#define PROCESS_THREAD_H

#include "domain/live/code.h"
#include "platform/scheduling.h"
#include "process/process.h"

/* What a new thread, in this process or in a child, takes over from the one that made it. */
enum { NAME_SIZE = 16 };
struct traits {
    char name[NAME_SIZE];
    int policy, nice;
    struct processors processors; /* empty for all */
};

/* A call that gave -EINTR, until it is known whether a handler runs. */
struct interrupted_call {
    bool present;
    bool restarts; /* after a handler with SA_RESTART too */
    uint64_t number;
};

struct thread {
    struct process *process;
    struct domain *domain; /* held, since the CPU runs in it */
    struct thread *next;
    struct cpu *cpu;
    struct waiter waiter;
    int tid;
    uint64_t fs_base, clear_tid, cpu_time_at_start;
    bool stopped;
    struct traits traits;
    uint64_t robust_list;
    _Atomic bool exiting;
    struct runner runner;
    uint64_t changes_seen;    /* of its domain's code */
    struct process *borrower; /* the child of its vfork, while that is in the domain */
    struct event released;

    /* From its stack, and from its signal stack, to the place that owns its control stack. */
    uint64_t distance, signal_distance;
    struct code_place gate_return;  /* where the gate last returned to */
    uint64_t left_stack, left_size; /* a stack that it unmapped while it ran on it */

    /* What the gate leaves for the time when the thread is out of its domain. */
    void (*deferred)(struct thread *thread);
    struct interrupted_call interrupted;

    uint64_t mask, awaited, mask_to_restore;
    bool restore_mask;
    struct pending pending;
    struct signal_stack signal_stack;
    struct signal_frame *frames[MAX_SIGNAL_FRAMES];
    int frame_count;
};

/* The thread whose system call this host thread serves, for operations that are not given it. */
extern _Thread_local struct thread *thread_calling __attribute__((tls_model("initial-exec")));

/* The host's address of its data stack, which may be anywhere. */
static inline uint64_t thread_stack(const struct thread *thread)
{
    return thread->domain->convention->stack(thread->domain, thread->cpu->context.reg);
}

/* A thread with no context yet. The caller has charged a task for it. */
struct thread *thread_new(struct process *process);

/* For a thread that never started. */
void thread_discard(struct thread *thread);

void thread_add_locked(struct thread *thread, int tid);
void thread_start(struct thread *thread);
struct thread *thread_find_locked(const struct process *process, int tid);

struct clone {
    uint64_t stack, fs_base; /* the host's addresses */
    uint64_t control_owner;  /* likewise: the top of the place that owns its control stack */
    uint64_t flags;          /* CLONE_*, which say whether the two pointers are used */
    uint64_t parent_tid, child_tid;
};

/* Starts a thread with a copy of the caller's whole context, and returns its ID. */
int thread_clone(const struct thread *caller, const struct clone *clone);

/* After a munmap, under the address space's lock: frees the control stacks that the range owned. */
void thread_unmapped(struct thread *thread, uint64_t start, uint64_t size);

void thread_exit(struct thread *thread, int status);
int thread_set_fs(struct thread *thread, uint64_t base);
uint64_t thread_cpu_time(const struct thread *thread);

/* Ends the process, as if by a SIGSEGV that it cannot handle. */
void thread_violation(struct thread *thread, const char *what);

/* ---- Crossing. A thread's %rip is a `struct code_place` while it is outside. ---------------- */

/* Raises attention if it fails. */
void thread_restore_place(struct thread *thread);

static inline void thread_just_left(struct thread *thread)
{
    struct context *context = &thread->cpu->context;
    if (thread->domain->live)
        context_put(context, code_save(thread->domain, context->reg[RIP]));
    stop_cross(&thread->domain->stop, &thread->runner, false);
}

static inline void thread_about_to_enter(struct thread *thread)
{
    stop_cross(&thread->domain->stop, &thread->runner, true);
    if (thread->domain->live)
        thread_restore_place(thread);
}

#endif
