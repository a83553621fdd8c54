/* What the files of this folder share. */
#ifndef PROC_TEXTS_H
#define PROC_TEXTS_H

#include "process/thread.h"

enum { TICKS = 100 }; /* in a second */

/* Whom a file is about. What it shows is decided by who reads it, however they came by it. */
struct subject {
    int pid, tid; /* 0 if it is about none */
    struct reading {
        int pid, job;
        uint8_t key[KEY_ID];
    } last; /* for whom the text was written */
};

static inline struct process *reader(void)
{
    return thread_calling->process;
}

static inline bool sees_locked(const struct process *viewer, const struct process *process)
{
    return process->job == viewer->job && !memcmp(process->key_id, viewer->key_id, KEY_ID);
}

/* NULL unless the viewer sees it. */
static inline struct process *find_seen_locked(const struct process *viewer, int pid)
{
    struct process *process = process_find_locked(viewer->runtime, pid);
    return process && sees_locked(viewer, process) ? process : NULL;
}

/* process.c: R, S, T or Z. */
char process_state_locked(const struct process *process, const struct thread *only);

/* Their subjects are a `struct subject`. */
text_writer write_stat, write_status, write_statm, write_comm, write_cmdline,
    write_limits;       /* process.c */
text_writer write_maps; /* maps.c */
text_writer write_cpuinfo, write_meminfo, write_loadavg, write_uptime, write_machine_stat,
    write_mounts; /* machine.c */

/* machine.c: adds the text, with each of the `special` bytes in octal as Linux has them. */
void add_escaped(struct text *text, const char *plain, const char *special);

#endif
