/* The tree of processes: their identities, their ends, and waiting for them. */
#ifndef PROCESS_PROCESS_H
#define PROCESS_PROCESS_H

#include "base/event.h"
#include "base/user.h"
#include "domain/domain.h"
#include "fs/view.h"
#include "process/limits.h"
#include "process/runtime.h"
#include "process/signal.h"

/* What prctl sets. */
struct settings {
    int death_signal; /* for when its parent ends */
    bool adopts;      /* its descendants' orphans */
    bool undumpable, keeps_capabilities, no_new_privileges;
};

struct process {
    occlum_runtime *runtime;
    struct process *next, *parent; /* no parent for the host's own, or for an orphan */
    int pid, group, session, job;  /* job: the ancestor that the host started */
    const struct quota *family;    /* its founder's: see identity/kin.h */
    struct user user;
    struct settings settings;
    bool has_executed;

    struct console *console;   /* of a first process, which the host's wait releases */
    uint64_t claimed_terminal; /* the ID of the one that is to control it when it starts */
    bool left_terminal;        /* by TIOCNOTTY */
    int last_foreground;       /* of a terminal that hung up while it led the session */
    struct log_source log;
    uint8_t key_id[32];
    bool after_other_key; /* the spawns and execs that led to its program involve two keys */
    struct domain *domain;
    char *exe; /* the program's path in the sandbox, or "" */
    struct file *exe_file; /* held, if no path leads to the program; or NULL */
    int64_t started;       /* on CLOCK_BOOTTIME */
    struct quota *quota;
    struct limits limits;

    struct thread *threads;
    _Atomic uint64_t thread_count;
    struct condition threads_changed;
    bool borrows;          /* after a vfork, the domain is another's */
    struct thread *lender; /* who waits for it to leave that domain, if any does */
    _Atomic bool exiting;
    bool zombie;
    int status;
    uint64_t cpu_time, children_cpu_time;
    struct event child_changed;

    int stop_signal; /* 0 unless it is stopping, or has stopped */
    bool stopped;
    int news; /* the status of a stop or a continuation that nobody has waited for, or 0 */

    struct action actions[SIGNALS];
    struct pending pending;
    int queued_signals;
    uint64_t group_signals; /* those that a child which it is making must get too */
    struct signal_watch *watches;
    struct timer *timers; /* MAX_TIMERS or NULL */
    int timer_count;      /* none above these is used */

    struct descriptors descriptors;
    struct view view;
    struct segments *segments; /* its job's */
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

/* Tells the parent, or the host, that the process has stopped or continued. */
enum { CONTINUED_STATUS = 0xffff };
void process_report_locked(struct process *process, int status);

struct ended {
    int status;
    struct signal_info info;
    uint64_t cpu_time; /* with that of the children that it waited for */
};

/* `which` is as for waitpid, and the options are as for waitid. Returns as waitpid does. */
int process_wait(struct process *parent, const struct waiter *waiter, long which, int options,
                 struct ended *end);

uint64_t process_cpu_time_locked(const struct process *process);
uint64_t process_cpu_time(struct process *process);
uint64_t process_children_cpu_time(struct process *process);
int process_parent_id(struct process *process);

#endif
