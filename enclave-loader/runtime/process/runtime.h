/*
 * What all the processes of one occlum_runtime share.
 *
 * runtime->lock guards the process tree, limits, signals and timers, and a function named *_locked
 * needs it. Take an address space's lock before a descriptor table's. No lock is held while a
 * thread waits on a domain's behalf.
 */
#ifndef PROCESS_RUNTIME_H
#define PROCESS_RUNTIME_H

#include "base/log.h"
#include "base/quota.h"
#include "image/admission.h"
#include "file/lock.h"
#include "fs/fs.h"
#include "ipc/semaphore.h"
#include "net/socket.h"
#include "process/signals/async.h"

struct occlum_runtime {
    struct mutex lock;
    struct condition process_ended;
    struct admission admission;
    struct quota *quota;
    struct log log;
    void (*on_gate)(struct cpu *cpu); /* where a thread's system calls go */

    struct process *processes;
    struct tie *ties;
    int last_id, running; /* `running` counts threads that still use the runtime */
    bool started, stopping;
    _Atomic bool said_no_fork;
    unsigned uid, gid; /* the host's, since it owns the files that programs make */

    struct mounts mounts;
    struct network network;
    struct semaphores semaphores;
    struct locks locks;
    struct async_io async_io;

    struct condition timers_changed;
    struct host_thread timer_thread;
    bool has_timer_thread;
};

static inline void runtime_lock(occlum_runtime *runtime)
{
    mutex_lock(&runtime->lock);
}

static inline void runtime_unlock(occlum_runtime *runtime)
{
    mutex_unlock(&runtime->lock);
}

#endif
