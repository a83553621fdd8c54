/* The public functions of occlum_runtime.h, but for the grants. */
#include "file/stream.h"
#include "grants.h"
#include "process/process.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

/* Leaves room under Linux's default of 65,530 mappings for each domain's fixed ones. */
enum { RUNTIME_MAPPINGS = 40000, MAX_DESCRIPTORS = 1 << 20 };

occlum_runtime *occlum_runtime_new(const char *trust_path, occlum_error *error)
{
    const char *why = platform_init();
    if (why) {
        fail(error, "%s", why);
        return NULL;
    }
    occlum_runtime *runtime = malloc(sizeof *runtime);
    if (!runtime) {
        fail(error, "out of memory");
        return NULL;
    }
    *runtime = (occlum_runtime){.lock = {{0}},
                                .process_ended = {{0}},
                                .timers_changed = {{0}},
                                .last_id = 1,
                                .uid = geteuid(),
                                .gid = getegid(),
                                .quota = quota_new(NULL)};
    size_t line = 0;
    int problem = admission_init(&runtime->admission, trust_path, &why, &line);
    if (problem && line)
        fail(error, "%s:%zu: %s", trust_path, line, why);
    else if (problem)
        fail(error, "%s: %s", trust_path, why ? why : strerror(-problem));
    else if ((problem = runtime->quota ? mounts_init(&runtime->mounts) : -ENOMEM))
        fail(error, "out of memory");
    if (problem) {
        occlum_runtime_free(runtime);
        return NULL;
    }

    struct rlimit files = {1024, 1024};
    getrlimit(RLIMIT_NOFILE, &files);
    runtime->quota->limit[TASKS] = PLATFORM_MAX_CPUS;
    runtime->quota->limit[MEMORY] = sysconf(_SC_PHYS_PAGES) * (long)PAGE;
    runtime->quota->limit[MAPPINGS] = RUNTIME_MAPPINGS;
    runtime->quota->limit[HOST_FILES] =
        (files.rlim_cur < INT_MAX ? (long)files.rlim_cur : INT_MAX) * 7 / 8;
    return runtime;
}

void occlum_runtime_free(occlum_runtime *runtime)
{
    if (!runtime)
        return;
    runtime_lock(runtime);
    runtime->stopping = true;
    for (struct process *process = runtime->processes; process; process = process->next)
        process_end_locked(process, SIGKILL);
    while (runtime->running)
        condition_wait(&runtime->process_ended, &runtime->lock, NEVER);
    while (runtime->processes)
        process_reap_locked(runtime->processes);
    runtime_unlock(runtime);

    timers_stop(runtime);
    semaphores_free(&runtime->semaphores);
    network_free(&runtime->network);
    mounts_free(&runtime->mounts);
    admission_destroy(&runtime->admission);
    quota_put(runtime->quota);
    free(runtime);
}

void occlum_set_log(occlum_runtime *runtime, int fd, const char *prefix, unsigned what)
{
    runtime->log.file = fd;
    runtime->log.what = what;
    snprintf(runtime->log.prefix, sizeof runtime->log.prefix, "%s", prefix);
}

static int add_strings(struct strings *strings, const char *const *list, size_t *count)
{
    int error = 0;
    for (; list && list[*count] && !error; ++*count)
        error = strings_add(strings, list[*count], strlen(list[*count]) + 1);
    return error;
}

static int add_stdio(struct process *process, const int *stdio)
{
    for (int fd = 0; fd < 3; fd++) {
        int source = stdio ? stdio[fd] : fd;
        if (source < 0)
            continue;
        struct file *file;
        int error = stream_from_host(&file, process->quota, source);
        if (error || (error = descriptor_set(&process->descriptors, fd, file, false)) < 0)
            return error;
    }
    return 0;
}

static int start(occlum_runtime *runtime, const occlum_launch *launch, int file,
                 const struct strings *strings, const char **why)
{
    struct limits limits = {
        .memory = launch->memory ? launch->memory & -PAGE : 1 << 30,
        .stack = launch->stack ? launch->stack & -PAGE : 8 << 20,
        .threads = launch->threads ? launch->threads : 256,
        .descriptors = launch->descriptors ? launch->descriptors : 1024,
    };
    if (limits.descriptors > MAX_DESCRIPTORS)
        limits.descriptors = MAX_DESCRIPTORS;
    struct process *process = process_new(runtime, runtime->quota, &limits);
    if (!process)
        return -ENOMEM;
    char directory[PATH_MAX];
    grants_first_directory(&runtime->mounts, directory);
    view_init(&process->view, &runtime->mounts, directory, process->quota);
    uint64_t tasks = launch->processes ? launch->processes : 2048;
    if (tasks < (uint64_t)process->quota->limit[TASKS])
        process->quota->limit[TASKS] = (long)tasks;
    if (launch->total_memory && launch->total_memory < (uint64_t)process->quota->limit[MEMORY])
        process->quota->limit[MEMORY] = (long)launch->total_memory;
    int error = add_stdio(process, launch->stdio);
    if (error) {
        process_discard(process);
        return error;
    }
    return process_start(process, NULL, file, launch->path, strings, 0, why);
}

int occlum_start(occlum_runtime *runtime, const occlum_launch *launch, occlum_error *error)
{
    if (!launch->path)
        return fail(error, "no program was named");
    int file = open(launch->path, O_RDONLY | O_CLOEXEC | O_NOCTTY);
    if (file < 0)
        return fail(error, "%s: %s", launch->path, strerror(errno));

    const char *why = NULL, *const path_alone[] = {launch->path, NULL};
    struct strings strings = {0};
    int result =
        add_strings(&strings, launch->argv ? launch->argv : path_alone, &strings.arguments);
    if (!result)
        result = add_strings(&strings, launch->envp, &strings.variables);
    if (!result)
        result = start(runtime, launch, file, &strings, &why);
    free(strings.bytes);
    close(file);
    if (result > 0)
        return result;
    fail(error, "%s: %s", launch->path, why ? why : strerror(-result));
    error->refused = result == -EACCES;
    return -1;
}

int occlum_wait(occlum_runtime *runtime, int pid, int *status)
{
    struct process *process;
    runtime_lock(runtime);
    while ((process = process_find_locked(runtime, pid)) && process->job == pid && !process->zombie)
        condition_wait(&runtime->process_ended, &runtime->lock, NEVER);
    bool found = process && process->job == pid;
    if (found) {
        *status = process->status;
        process_reap_locked(process);
    }
    runtime_unlock(runtime);
    return found ? 0 : -1;
}

int occlum_kill(occlum_runtime *runtime, int pid, int signal)
{
    if (signal < 1 || signal > SIGNALS)
        return -1;
    runtime_lock(runtime);
    struct process *process = process_find_locked(runtime, pid);
    if (process)
        signal_send_locked(process, NULL, (struct signal_info){.signal = signal, .code = SI_USER});
    runtime_unlock(runtime);
    return process ? 0 : -1;
}
