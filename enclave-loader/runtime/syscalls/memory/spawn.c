/* exec and posix_spawn. docs/processes.md defines the second call and its two structures. */
#include "process/identity/inherit.h"
#include "process/spawn.h"
#include "process/start/exec.h"
#include "syscalls/calls.h"

#include <fcntl.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_ACTIONS = 4096 };
enum { ACTION_CLOSE = 1, ACTION_DUP2, ACTION_OPEN, ACTION_CHDIR, ACTION_FCHDIR };

struct spawn_action {
    int32_t kind, fd, source, flags;
    uint64_t mode, path;
};

struct spawn_attributes {
    int32_t flags, group;
    uint64_t defaults, mask;
};

static int copy_strings(const struct call *call, struct strings *strings, uint64_t list,
                        size_t *count)
{
    for (uint64_t address; list; list += sizeof address, ++*count) {
        if (GET(address, list))
            return -EFAULT;
        if (!address)
            break;
        char piece[1024];
        for (int more = -ENAMETOOLONG; more; address += sizeof piece) {
            if ((more = copy_string(call->process, piece, address, sizeof piece)) == -EFAULT)
                return more;
            int error = strings_add(strings, piece, more ? sizeof piece : strlen(piece) + 1);
            if (error)
                return error;
        }
    }
    return 0;
}

static int run_action(const struct call *call, struct process *child, uint64_t address)
{
    struct spawn_action action;
    struct file *file;
    struct descriptors *table = &child->descriptors;
    char path[PATH_MAX];
    int error = GET(action, address);
    if (!error && (action.kind == ACTION_OPEN || action.kind == ACTION_CHDIR))
        error = copy_string(call->process, path, action.path, sizeof path);
    if (error)
        return error;
    switch (action.kind) {
    case ACTION_CLOSE:
        descriptor_close(table, action.fd);
        return 0;
    case ACTION_DUP2:
        file = descriptor_get_any(table, action.source);
        return file ? descriptor_set(table, action.fd, file, false) : -EBADF;
    case ACTION_OPEN:
        if (!quota_has_room(child->quota, HOST_FILES, 1))
            return -ENFILE;
        error = view_open(&file, &child->view, table, AT_FDCWD, path, action.flags,
                          (unsigned)action.mode, child->quota);
        if (!error && (error = FILE_OP(file, await_peer, 0, &call->thread->waiter)))
            file_put(file);
        return error ? error : descriptor_set(table, action.fd, file, action.flags & O_CLOEXEC);
    case ACTION_CHDIR:
        return view_change_directory(&child->view, table, AT_FDCWD, path, child->quota);
    case ACTION_FCHDIR:
        return view_change_directory(&child->view, table, action.fd, ".", child->quota);
    default:
        return -EINVAL;
    }
}

static struct process *new_child(const struct call *call, const struct spawn_attributes *wanted)
{
    int group = wanted->flags & POSIX_SPAWN_SETSID      ? 0
                : wanted->flags & POSIX_SPAWN_SETPGROUP ? wanted->group
                                                        : PARENTS_GROUP;
    uint64_t defaults = wanted->flags & POSIX_SPAWN_SETSIGDEF ? wanted->defaults : 0;
    return process_new_child(call->process, defaults, group);
}

static long spawn(const struct call *call, const char *path, struct strings *strings,
                  const struct spawn_attributes *wanted)
{
    struct process *child = new_child(call, wanted);
    if (!child)
        return -ENOMEM;
    struct lookup found;
    int result = process_apply_attributes(child, call->process, wanted->flags);
    if (!result)
        result = descriptors_inherit(&child->descriptors, &call->process->descriptors);
    for (uint64_t i = 0; i < call->a[4] && result >= 0; i++)
        result = call->process->exiting
                     ? -EAGAIN
                     : run_action(call, child, call->a[3] + i * sizeof(struct spawn_action));
    if (result >= 0)
        result = program_find(&found, child, AT_FDCWD, path, 0, strings);
    if (result < 0) {
        process_discard(child);
        return result;
    }
    const char *why = NULL;
    uint64_t mask = wanted->flags & POSIX_SPAWN_SETSIGMASK ? wanted->mask : call->thread->mask;
    descriptors_close(&child->descriptors, true);
    result = process_start(child, call->process, &found.program, mask, &why);
    if (result < 0 && why)
        log_line(&call->process->log, OCCLUM_LOG_FAULTS, "cannot spawn %.300s: %s", path, why);
    file_put(found.opened);
    return result;
}

/* spawn(path, argv, envp, actions, action count, attributes) */
long sys_spawn(struct call *call)
{
    char path[PATH_MAX];
    struct spawn_attributes wanted = {0};
    struct strings strings = {0};
    long result = copy_string(call->process, path, call->a[0], sizeof path);
    if (!result && call->a[5])
        result = GET(wanted, call->a[5]);
    if (!result && (call->a[4] > MAX_ACTIONS || wanted.group < 0))
        result = -EINVAL;
    if (!result)
        result = copy_strings(call, &strings, call->a[1], &strings.arguments);
    if (!result)
        result = copy_strings(call, &strings, call->a[2], &strings.variables);
    if (!result)
        result = spawn(call, path, &strings, &wanted);
    free(strings.bytes);
    return result;
}

static long exec(const struct call *call, int from, const char *path, int flags,
                 struct strings *strings)
{
    struct lookup found;
    const char *why = NULL;
    int error = program_find(&found, call->process, from, path, flags, strings);
    if (error)
        return error;
    error = process_exec(call->thread, &found.program, &why);
    if (error && why)
        log_line(&call->process->log, OCCLUM_LOG_FAULTS, "cannot exec %.300s: %s", path, why);
    file_put(found.opened);
    return error;
}

/* `a` is the path, argv and envp. */
static long copy_and_exec(const struct call *call, int from, const uint64_t a[3], int flags)
{
    char path[PATH_MAX];
    struct strings strings = {0};
    long result = copy_string(call->process, path, a[0], sizeof path);
    if (!result && (flags & ~(AT_EMPTY_PATH | AT_SYMLINK_NOFOLLOW)))
        result = -EINVAL;
    if (!result)
        result = copy_strings(call, &strings, a[1], &strings.arguments);
    if (!result && !strings.arguments) { /* Linux lets no program start without an argv[0] */
        strings.arguments = 1;
        result = strings_add(&strings, "", 1);
    }
    if (!result)
        result = copy_strings(call, &strings, a[2], &strings.variables);
    if (!result)
        result = exec(call, from, path, flags, &strings);
    free(strings.bytes);
    return result;
}

long sys_execve(struct call *call)
{
    return copy_and_exec(call, AT_FDCWD, call->a, 0);
}

long sys_execveat(struct call *call)
{
    return copy_and_exec(call, (int)call->a[0], call->a + 1, (int)call->a[4]);
}
