/* Signals: signal.c sends, masks and awaits them, and deliver.c enters the handlers. */
#ifndef PROCESS_SIGNAL_H
#define PROCESS_SIGNAL_H

#include "platform/platform.h"

#include <signal.h>

struct process;
struct thread;

#define SIGNAL_BIT(signal) (UINT64_C(1) << ((signal) - 1))
#define UNBLOCKABLE (SIGNAL_BIT(SIGKILL) | SIGNAL_BIT(SIGSTOP))
enum { SIGNALS = 64, MAX_SIGNAL_FRAMES = 32 };

/* musl cancels a thread with it. That needs the blocked call to return, and one is enough. */
enum { CANCEL_SIGNAL = 33 };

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

/* signals/pending.h has the operations. */
struct pending {
    uint64_t set;
    struct signal_info info[SIGNALS]; /* the first of each number */
    struct queued_signal *queue;      /* the rest, oldest first */
};

/* A context that a signal interrupted, and where the handler's copy of it lies. */
struct signal_frame {
    struct context context;
    uint64_t address;
    bool at_gate_return; /* its %rip is a place that the gate has returned to */
    bool inherited;      /* through a fork, so the general registers are gone */
};

struct signal_stack {
    uint64_t start;
    int flags, padding;
    uint64_t size;
};

/* ---- signal.c -------------------------------------------------------------------------------- */

/* A NULL thread means any of the process's. Gives -EAGAIN if the queue is full. */
int signal_send_locked(struct process *process, struct thread *thread, struct signal_info info);
void signal_from_runtime_locked(struct process *process, int signal);
void signal_raise(struct thread *thread, int signal);

/* These check the sender's right, and fill in its ID. `which` is as for kill. `pid` may be 0. */
int signal_processes(struct process *sender, long which, struct signal_info info);
int signal_processes_locked(struct process *sender, long which, struct signal_info info);
int signal_thread(struct process *sender, int pid, int tid, struct signal_info info);

/* For a thread that has just left its process's list. */
void signal_forget_thread_locked(struct thread *thread);

void signal_route_locked(const struct process *process);
bool signal_take_locked(struct thread *thread, uint64_t set, struct signal_info *info);
bool signal_ignored(const struct process *process, int signal);

/* Returns the old action, and sets a new one unless that is NULL. */
struct action signal_exchange_action(struct process *process, int signal,
                                     const struct action *action);

void signal_set_mask_locked(struct thread *thread, uint64_t mask);
void signal_set_mask(struct thread *thread, uint64_t mask);
uint64_t signal_pending(const struct thread *thread);

/* Takes a signal of the set. Returns 0, -EINTR, or -EAGAIN at the deadline on CLOCK_MONOTONIC. */
int signal_await(struct thread *thread, uint64_t set, int64_t deadline, struct signal_info *info);

/* ---- deliver.c ------------------------------------------------------------------------------- */

/* Does what the thread left its domain for. Returns whether it is to run again. */
bool signal_deliver(struct thread *thread);

/* Resumes the context that the present handler interrupted. */
void signal_return(struct thread *thread);

struct signal_stack signal_stack_describe(const struct thread *thread);
int signal_stack_set(struct thread *thread, struct signal_stack stack);

#endif
