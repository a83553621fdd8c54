/* posix_spawn. docs/processes.md defines the call and its two structures. */
#include "process/identity/inherit.h"
#include "process/spawn.h"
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

static long spawn(const struct call *call, const char *path, const struct strings *strings,
                  const struct spawn_attributes *wanted)
{
    struct process *child = new_child(call, wanted);
    if (!child)
        return -ENOMEM;
    struct file *program = NULL;
    int result = process_apply_attributes(child, call->process, wanted->flags);
    if (!result)
        result = descriptors_inherit(&child->descriptors, &call->process->descriptors);
    for (uint64_t i = 0; i < call->a[4] && result >= 0; i++)
        result = call->process->exiting
                     ? -EAGAIN
                     : run_action(call, child, call->a[3] + i * sizeof(struct spawn_action));
    if (result >= 0)
        result = view_open(&program, &child->view, &child->descriptors, AT_FDCWD, path, O_RDONLY, 0,
                           child->quota);
    if (result < 0)
        program = NULL;
    else if ((result = file_backing(program, false)) == -ENODEV)
        result = -EACCES;

    if (result < 0) {
        process_discard(child);
    } else {
        const char *why = NULL;
        uint64_t mask = wanted->flags & POSIX_SPAWN_SETSIGMASK ? wanted->mask : call->thread->mask;
        descriptors_close(&child->descriptors, true);
        result = process_start(child, call->process, &(struct program){result, path, strings}, mask,
                               &why);
        if (result < 0 && why)
            log_line(&call->process->log, OCCLUM_LOG_FAULTS, "cannot spawn %.300s: %s", path, why);
    }
    if (program)
        file_put(program);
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
