#include "process/start/exec.h"
#include "process/identity/inherit.h"
#include "process/robust.h"
#include "process/start/fork.h"
#include "process/start/siblings.h"

#include <stdlib.h>

/* Nothing that the thread knows of its old domain may be used in the new one. */
static void move_locked(struct thread *thread, const struct loaded *loaded)
{
    struct process *process = thread->process;
    while (thread->frame_count)
        free(thread->frames[--thread->frame_count]);
    thread->tid = process->pid;
    thread->clear_tid = thread->signal_distance = thread->left_size = 0;
    thread->gate_return = (struct code_place){0};
    stop_part(&thread->domain->stop, &thread->runner);
    domain_put(thread->domain); /* the process's hold is still on it */
    thread->domain = domain_hold(process->domain);
    stop_join(&thread->domain->stop, &thread->runner, thread->cpu);
    platform_confine(thread->cpu, &thread->domain->confinement);
    program_enter(thread, loaded);
    platform_set_fs(thread->cpu, thread->fs_base);
}

int process_exec(struct thread *thread, const struct program *program, const char **why)
{
    struct process *process = thread->process;
    struct loaded loaded;
    int error = program_load(&loaded, process, program, &process->exiting, why);
    if (error)
        return error;

    bool alone = siblings_end(thread);
    if (alone) {
        robust_release(thread);
        descriptors_close(&process->descriptors, true);
        runtime_lock(process->runtime);
        process_exec_locked(thread, loaded.domain->program.approval.key_id, program->name);
        program_swap(process, &loaded, program->name);
        move_locked(thread, &loaded);
        vfork_release_locked(process);
        runtime_unlock(process->runtime);
    }
    program_forget(loaded.exe, loaded.exe_file);
    domain_put(loaded.domain);
    return alone ? 0 : -EAGAIN;
}
