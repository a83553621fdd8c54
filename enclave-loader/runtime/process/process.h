/* The tree of processes: their identities, their ends, and waiting for them. */
#ifndef PROCESS_PROCESS_H
#define PROCESS_PROCESS_H

#include "base/event.h"
#include "domain/domain.h"
#include "fs/view.h"
#include "process/limits.h"
#include "process/runtime.h"
#include "process/signal.h"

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

struct process *process_new(occlum_runtime *runtime, struct quota *parent_quota,
                            const struct limits *limits);

/* For a process that never started. */
void process_discard(struct process *process);

struct process *process_find_locked(const occlum_runtime *runtime, int pid);
int new_id_locked(occlum_runtime *runtime);

/* The first status wins. Each thread leaves by itself, and the last calls process_finish. */
void process_end_locked(struct process *process, int status);
void process_end(struct process *process, int status);
void process_finish(struct process *process);
void process_reap_locked(struct process *process);

struct ended {
    int status;
    struct signal_info info;
    uint64_t cpu_time; /* with that of the children that it waited for */
};

/* `which` is as for waitpid, and the options are WNOHANG and WNOWAIT. Returns as waitpid does. */
int process_wait(struct process *parent, const struct waiter *waiter, long which, int options,
                 struct ended *end);

uint64_t process_cpu_time(struct process *process);
uint64_t process_children_cpu_time(struct process *process);
int process_parent_id(struct process *process);

/* `pid` is 0 or names the caller or a child. A group only selects processes for kill and wait. */
int process_group(struct process *caller, int pid);
int process_set_group(struct process *caller, int pid, int group);

#endif
