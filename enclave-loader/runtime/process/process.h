/*
 * The runtime, its processes and their threads.
 *
 * runtime->lock guards the process tree, signals and timers. Take a domain's
 * lock before a descriptor table's. No lock is held while a thread waits on a domain's behalf.
 */
#ifndef PROCESS_H
#define PROCESS_H

#include "base/log.h"
#include "domain/domain.h"
#include "file/lock.h"
#include "fs/view.h"
#include "ipc/semaphore.h"
#include "net/socket.h"
#include "occlum_runtime.h"

#include <signal.h>
#include <time.h>

#define SIGNAL_BIT(signal) (UINT64_C(1) << ((signal) - 1))
enum { SIGNALS = 64, MAX_SIGNAL_FRAMES = 32, MAX_TIMERS = 32 };

struct occlum_runtime {
    struct mutex lock;
    struct condition process_ended;
    struct admission admission;
    struct quota *quota;
    struct process *processes;
    int last_id, running; /* `running` counts threads that still use the runtime */
    bool started, stopping;
    unsigned uid, gid; /* the host's, since it owns the files that programs make */

    struct mounts mounts;
    struct network network;
    struct semaphores semaphores;
    struct locks locks;

    struct condition timers_changed;
    pthread_t timer_thread;
    bool has_timer_thread;

    struct log log;
};

struct limits {
    uint64_t memory, stack, threads;
    _Atomic uint64_t descriptors;
};

/* The kernel's struct sigaction. */
struct action {
    uint64_t handler, flags, restorer, mask;
};

/* The start of the kernel's siginfo_t. */
struct signal_info {
    int signal, error, code;
    int never_fatal; /* in what is padding to the program */
    union {
        struct {
            int id, uid; /* the sender, or a timer and its overruns */
        };
        uint64_t address;
    };
    uint64_t value;
};

/* Each signal is pending at most once, real-time ones too. */
struct pending {
    uint64_t set;
    struct signal_info info[SIGNALS];
};

struct timer {
    bool used;
    int clock, signal, thread; /* signal 0 for none, thread 0 for the process */
    int overruns;
    uint64_t value;
    int64_t expiry, interval; /* CLOCK_MONOTONIC nanoseconds; expiry 0 if disarmed */
};

struct process {
    occlum_runtime *runtime;
    struct process *next, *parent; /* no parent for the host's own, or for an orphan */
    int pid, group, job;           /* job: the ancestor that the host started */
    struct log_source log;
    uint8_t key_id[32];
    struct domain *domain;
    struct quota *quota;
    struct limits limits;

    struct thread *threads;
    uint64_t thread_count;
    _Atomic bool exiting;
    bool zombie;
    int status;
    uint64_t cpu_time, children_cpu_time;
    struct event child_ended;

    struct action actions[SIGNALS];
    struct pending pending;
    struct timer *timers; /* MAX_TIMERS or NULL; the first is ITIMER_REAL */

    struct descriptors descriptors;
    struct view view;
};

/* A context that a signal interrupted, and where the handler's copy of it lies. */
struct signal_frame {
    struct context context;
    uint64_t address;
};

struct signal_stack {
    uint64_t start;
    int flags, padding;
    uint64_t size;
};

struct thread {
    struct process *process;
    struct thread *next;
    struct cpu *cpu;
    struct waiter waiter;
    int tid;
    uint64_t fs_base, clear_tid, cpu_time_at_start;
    bool exiting;

    /* What the gate left for thread_main. */
    const struct call_entry *deferred, *interrupted;

    uint64_t mask, awaited, mask_to_restore;
    bool restore_mask;
    struct pending pending;
    struct signal_stack signal_stack;
    struct signal_frame *frames[MAX_SIGNAL_FRAMES];
    int frame_count;
};

static inline void runtime_lock(occlum_runtime *runtime)
{
    mutex_lock(&runtime->lock);
}

static inline void runtime_unlock(occlum_runtime *runtime)
{
    mutex_unlock(&runtime->lock);
}

/* NUL-terminated strings end to end: the arguments, then the environment. */
struct strings {
    char *bytes;
    size_t size, capacity, arguments, variables;
};
int strings_add(struct strings *strings, const char *bytes, size_t size);

/* process.c. A *_locked function needs runtime->lock. */
struct process *process_new(occlum_runtime *runtime, struct quota *parent_quota,
                            const struct limits *limits);
void process_discard(struct process *process);
struct process *process_find_locked(const occlum_runtime *runtime, int pid);
void process_end_locked(struct process *process, int status);
void process_reap_locked(struct process *process);
void process_finish(struct process *process);
int new_id_locked(occlum_runtime *runtime);
uint64_t process_cpu_time(struct process *process);

/* spawn.c. Returns the new process's ID, or discards it and returns a negative errno. */
int process_start(struct process *process, struct process *parent, int file, const char *name,
                  const struct strings *strings, uint64_t mask, const char **why);

/* thread.c */
struct thread *thread_new(struct process *process);
void thread_discard(struct thread *thread);
void thread_add_locked(struct thread *thread, int tid);
void thread_start(struct thread *thread);
struct thread *thread_find_locked(const struct process *process, int tid);

/* gate.c */
void gate(struct cpu *cpu);
void gate_run_deferred(struct thread *thread);
void gate_restart(struct thread *thread, const struct action *handler, int signal);

/* signal.c. A NULL thread means any of the process's. */
void signal_send_locked(struct process *process, struct thread *thread, struct signal_info info);
void signal_route_locked(const struct process *process);
bool signal_take_locked(struct thread *thread, uint64_t set, struct signal_info *info);
bool signal_ignored(const struct process *process, int signal);
void signal_set_mask_locked(struct thread *thread, uint64_t mask);
void signal_raise(struct thread *thread, int signal);

/* deliver.c */
bool signal_deliver(struct thread *thread);
void thread_violation(struct thread *thread, const char *what);

/* time.c */
void timers_stop(occlum_runtime *runtime);

#endif
