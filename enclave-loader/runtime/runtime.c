/* The public functions of occlum_runtime.h, but for the grants. */
#include "defaults.h"
#include "file/stream.h"
#include "gate/gate.h"
#include "grants.h"
#include "proc/program_file.h"
#include "process/spawn.h"
#include "process/timer.h"
#include "terminal/console.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_DESCRIPTORS = 1 << 20, MAX_TERMINALS = 512 };
enum { MAX_WATCHERS = 32, MAX_WATCHES = 4096 }; /* of inotify, of which the host's user has few */

/* Forgets any shortage, so that none is blamed for a later failure. */
static const char *reason(int error, const char *why)
{
    enum shortage shortage = platform_take_shortage(error);
    return why ? why : shortage ? platform_shortage_text(shortage) : strerror(-error);
}

static void share_the_host(struct quota *quota)
{
    struct capacity host = platform_capacity();
    quota->limit[TASKS] = PLATFORM_MAX_CPUS;
    quota->shortage[TASKS] = SHORT_OF_CPUS;
    quota->limit[MEMORY] = host.memory;
    quota->shortage[MEMORY] = SHORT_OF_PHYSICAL_MEMORY;
    quota->limit[MAPPINGS] = host.mappings;
    quota->shortage[MAPPINGS] = SHORT_OF_MAPPINGS;
    quota->limit[HOST_FILES] = host.files * 7 / 8;
    quota->shortage[HOST_FILES] = SHORT_OF_FILES;
    quota->limit[TERMINALS] = MAX_TERMINALS;
    quota->limit[WATCHERS] = MAX_WATCHERS;
    quota->limit[WATCHES] = MAX_WATCHES;
}

occlum_runtime *occlum_runtime_new(const char *trust_path, occlum_error *error)
{
    const char *why = platform_init();
    if (why) {
        fail(error, "%s", why);
        return NULL;
    }
    occlum_runtime *runtime = calloc(1, sizeof *runtime);
    if (!runtime) {
        fail(error, "out of memory");
        return NULL;
    }
    runtime->on_gate = gate;
    runtime->last_id = 1;
    runtime->quota = quota_new(NULL);
    platform_identity(&runtime->uid, &runtime->gid);
    size_t line = 0;
    int problem = trust_init(&runtime->admission.trust, trust_path, &why, &line);
    if (problem && line)
        fail(error, "%s:%zu: %s", trust_path, line, why);
    else if (problem)
        fail(error, "%s: %s", trust_path, reason(problem, why));
    else if ((problem = runtime->quota ? defaults_mount(runtime) : -ENOMEM))
        fail(error, "%s", reason(problem, NULL));
    if (problem) {
        occlum_runtime_free(runtime);
        return NULL;
    }
    share_the_host(runtime->quota);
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
    runtime_unlock(runtime);
    while (runtime->processes && !occlum_wait(runtime, runtime->processes->pid, &(int){0})) {}

    timers_stop(runtime);
    semaphores_free(&runtime->semaphores);
    network_free(&runtime->network);
    mounts_free(&runtime->mounts);
    async_stop(runtime);
    admission_destroy(&runtime->admission);
    log_free(&runtime->log);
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

/* Whether the path leads to a file in a mount that holds programs, or to damage on the way. */
static bool is_among_the_mounts(struct process *process, const char *text)
{
    struct place place;
    const struct mount *mount = process->view.mounts->list;
    while (mount && !mount->holds_programs)
        mount = mount->next;
    const struct path path = {process->view.mounts, NULL, text, &process->view.caller};
    int error = mount && text[0] == '/' ? place_find(&place, path, FOLLOW) : -ENOENT;
    if (error)
        return error == -EIO;
    bool found = place.entry.mount->holds_programs && place_stat(&place) != -ENOENT;
    place_release(&place);
    return found;
}

static int discard(struct process *process, int error)
{
    process_discard(process);
    return error;
}

static int start_from_mounts(struct process *process, const char *path, struct strings *strings,
                             const char **why)
{
    struct lookup found;
    int error = program_find(&found, process, AT_FDCWD, path, 0, strings);
    if (error)
        return discard(process, error);
    int pid = process_start(process, NULL, &found.program, 0, why);
    file_put(found.opened);
    return pid;
}

static int start_from_host(struct process *process, const char *path, const struct strings *strings,
                           const char **why)
{
    char exe[PATH_MAX];
    int file = platform_open(path, 0);
    if (file < 0) {
        *why = reason(file, NULL); /* and the program is not what is refused */
        return discard(process, -EIO);
    }
    grants_program_path(process->view.mounts, file, strings->arguments ? strings->bytes : "", exe);
    const struct program program = {on_host(file), path, exe, strings,
                                    program_file_new(process->quota, file, exe)};
    int pid = process_start(process, NULL, &program, 0, why);
    if (program.nameless)
        file_put(program.nameless);
    platform_file_close(file);
    return pid;
}

static int start(occlum_runtime *runtime, const occlum_launch *launch, struct strings *strings,
                 const char **why)
{
    struct limits limits;
    uint64_t descriptors = launch->descriptors ? launch->descriptors : 1024;
    limits_init(&limits, launch->memory ? launch->memory & -PAGE : 1 << 30,
                launch->stack ? launch->stack & -PAGE : 8 << 20,
                launch->threads ? launch->threads : 256,
                descriptors < MAX_DESCRIPTORS ? descriptors : MAX_DESCRIPTORS);
    limits.shuffle_interval =
        launch->shuffle_interval < NEVER / 2 ? (int64_t)launch->shuffle_interval : NEVER / 2;
    struct process *process = process_new(runtime, runtime->quota, &limits);
    if (!process)
        return -ENOMEM;
    char directory[PATH_MAX];
    grants_first_directory(&runtime->mounts, directory);
    quota_restrict(process->quota, TASKS, launch->processes ? launch->processes : 2048);
    if (launch->total_memory)
        quota_restrict(process->quota, MEMORY, launch->total_memory);
    int error = view_init(&process->view, &runtime->mounts, directory, limits_memory(&limits),
                          process->quota);
    if (!error && !(error = add_stdio(process, launch->stdio)) && launch->terminal)
        error = console_new(&process->console, process);
    struct console *console = process->console;
    int pid = error ? discard(process, error)
              : is_among_the_mounts(process, launch->path)
                  ? start_from_mounts(process, launch->path, strings, why)
                  : start_from_host(process, launch->path, strings, why);
    if (pid < 0)
        console_release(console);
    return pid;
}

int occlum_start(occlum_runtime *runtime, const occlum_launch *launch, occlum_error *error)
{
    if (!launch->path)
        return fail(error, "no program was named");
    platform_check_handlers();
    const char *why = NULL, *const path_alone[] = {launch->path, NULL};
    struct strings strings = {0};
    int result =
        add_strings(&strings, launch->argv ? launch->argv : path_alone, &strings.arguments);
    if (!result)
        result = add_strings(&strings, launch->envp, &strings.variables);
    if (!result)
        result = start(runtime, launch, &strings, &why);
    free(strings.bytes);
    if (result > 0)
        return result;
    fail(error, "%s: %s", launch->path, reason(result, why));
    error->refused = result == -EACCES;
    return -1;
}
