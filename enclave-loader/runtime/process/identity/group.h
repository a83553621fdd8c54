/* Process groups and sessions, and the tie between a session and its terminal. */
#ifndef PROCESS_IDENTITY_GROUP_H
#define PROCESS_IDENTITY_GROUP_H

#include "process/process.h"

/*
 * The ID that stands for the host. It is the parent of orphans, and leads the session in which
 * each job starts, so a session is known by its job and its ID together.
 */
enum { HOST_ID = 1 };

/* Each terminal has one, in runtime->ties. */
struct tie {
    struct tie *next;
    uint64_t id;
    int job, session; /* session 0 if it controls none */
    int foreground;
    uint8_t key_id[32]; /* these two are its maker's */
    unsigned user;
};

/* For a process that has just got its ID. A group or a session of 0 becomes that ID. */
void group_enter_locked(struct process *process);

/* These take an ID of 0 for the caller, and return as the calls of the same meaning do. */
int process_group(struct process *caller, int pid);
int process_session(struct process *caller, int pid);
int process_set_group(struct process *caller, int pid, int group);
int process_new_session(struct process *caller);

/* A live or dead member of a group in the process's session, or NULL. */
struct process *group_find_locked(const struct process *process, int group);

/* Whether no member's parent could continue the process's group, were it stopped. */
bool group_is_orphaned_locked(const struct process *member);

/*
 * A signal to a group must not miss a child that is being made. So each is noted for the members,
 * from when one begins a child until that child has its thread.
 */
void group_note_signal_locked(struct process *member, int signal);
void group_begin_child_locked(struct process *parent);
void group_catch_up_locked(struct process *child);

/* Hangs up on those that the end of this process leaves with nobody to look after them. */
void group_leave_locked(struct process *process);

/* The tie of the process's controlling terminal, or NULL. */
struct tie *tie_of_locked(const struct process *process);

void tie_set_owner_locked(struct tie *tie, const struct process *process);

/* As TIOCSCTTY. For a process that has not started, it takes effect when it does. */
int tie_take_locked(struct tie *tie, struct process *process);

/* As the terminal, to all of its foreground group. */
void tie_signal_locked(occlum_runtime *runtime, const struct tie *tie, int signal);

/* The terminal is gone, and its session's leader hears of it. */
void tie_hang_up_locked(occlum_runtime *runtime, struct tie *tie);

#endif
