/* Starting a process: its first stack and registers, and posix_spawn. */
#include "syscalls/calls.h"

#include <elf.h>
#include <fcntl.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>

enum { AT_GATE = 48, MAX_STRINGS = 2 << 20, MAX_ACTIONS = 4096, STACK_LEFT = 8192 };

int strings_add(struct strings *strings, const char *bytes, size_t size)
{
    if (size > MAX_STRINGS - strings->size)
        return -E2BIG;
    if (strings->size + size > strings->capacity) {
        size_t capacity = 2 * (strings->size + size);
        char *grown = realloc(strings->bytes, capacity);
        if (!grown)
            return -ENOMEM;
        strings->bytes = grown;
        strings->capacity = capacity;
    }
    memcpy(strings->bytes + strings->size, bytes, size);
    strings->size += size;
    return 0;
}

/* The System V start-up stack. No thread of the domain runs yet, so plain stores will do. */
static int build_stack(struct thread *thread, const occlum_image *image,
                       const struct strings *strings)
{
    const struct domain *domain = thread->process->domain;
    const occlum_runtime *runtime = thread->process->runtime;
    size_t headers_size = image->header_count * sizeof *image->headers;
    uint64_t text = domain->heap_start - 8 - strings->size;
    uint64_t random = (text - 16) & -UINT64_C(16), headers = random - headers_size;
    const uint64_t auxiliary[][2] = {
        {AT_PHDR, headers},
        {AT_PHENT, sizeof *image->headers},
        {AT_PHNUM, image->header_count},
        {AT_PAGESZ, PAGE},
        {AT_BASE, domain->bias},
        {AT_ENTRY, domain->bias + image->entry},
        {AT_UID, runtime->uid},
        {AT_EUID, runtime->uid},
        {AT_GID, runtime->gid},
        {AT_EGID, runtime->gid},
        {AT_SECURE, 0},
        {AT_CLKTCK, 100},
        {AT_RANDOM, random},
        {AT_EXECFN, text},
        {AT_GATE, domain->gate},
        {AT_NULL, 0},
    };
    size_t words = 3 + strings->arguments + strings->variables;
    uint64_t top = (headers - sizeof auxiliary - 8 * words) & -UINT64_C(16);
    if (top < domain->stack_start + STACK_LEFT)
        return -E2BIG;

    if (strings->size)
        memcpy((void *)text, strings->bytes, strings->size);
    memcpy((void *)headers, image->headers, headers_size);
    platform_random((void *)random, 16);
    uint64_t *word = (uint64_t *)top;
    *word++ = strings->arguments;
    for (int list = 0; list < 2; list++, *word++ = 0)
        for (size_t i = list ? strings->variables : strings->arguments; i--;) {
            *word++ = text;
            text += strlen((const char *)text) + 1;
        }
    memcpy(word, auxiliary, sizeof auxiliary);

    struct context *context = &thread->cpu->context;
    platform_clear_context(context);
    context->reg[RIP] = domain->bias + image->entry;
    context->reg[RSP] = top;
    thread->fs_base = top;
    return 0;
}

static int load(struct process *process, const struct process *parent, struct thread **thread,
                int file, const struct strings *strings, const char **why)
{
    struct image *image;
    const _Atomic bool *given_up = &(parent ? parent : process)->exiting;
    int error = image_get(&process->runtime->admission, file, given_up, &image, why);
    if (error)
        return error;
    memcpy(process->key_id, image->checked.approval.key_id, sizeof process->key_id);
    error = domain_new(&process->domain, image, process->limits.memory, process->limits.stack,
                       process->quota, why);
    if (!error)
        error = (*thread = thread_new(process)) ? build_stack(*thread, &image->checked, strings)
                                                : -EAGAIN;
    image_put(image);
    return error;
}

static int publish(struct thread *thread, struct process *parent)
{
    struct process *process = thread->process;
    occlum_runtime *runtime = process->runtime;
    runtime_lock(runtime);
    int pid = runtime->stopping || (parent && parent->exiting) ? -EAGAIN : new_id_locked(runtime);
    if (pid > 0) {
        process->pid = process->log.id = pid;
        process->parent = parent;
        process->job = parent ? parent->job : pid;
        process->group = process->group ? process->group : pid;
        process->next = runtime->processes;
        runtime->processes = process;
        runtime->started = true;
        thread_add_locked(thread, pid);
    }
    runtime_unlock(runtime);
    return pid;
}

int process_start(struct process *process, struct process *parent, int file, const char *name,
                  const struct strings *strings, uint64_t mask, const char **why)
{
    struct thread *thread = NULL;
    size_t length = strlen(name), room = sizeof process->log.name - 1;
    strcpy(process->log.name, name + (length > room ? length - room : 0));
    if (!quota_charge(process->quota, TASKS, 1)) {
        process_discard(process);
        return -EAGAIN;
    }
    int result = load(process, parent, &thread, file, strings, why);
    if (!result) {
        thread->mask = mask & ~(SIGNAL_BIT(SIGKILL) | SIGNAL_BIT(SIGSTOP));
        result = publish(thread, parent);
    }
    if (result > 0) {
        thread_start(thread);
        return result;
    }
    if (thread)
        thread_discard(thread);
    quota_refund(process->quota, TASKS, 1);
    process_discard(process);
    return result;
}

/* ---- The spawn call. docs/library-os.md defines these two structures. ------------------------ */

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
    struct process *parent = call->process;
    runtime_lock(parent->runtime);
    struct process *child = process_new(parent->runtime, parent->quota, &parent->limits);
    if (child) {
        uint64_t defaults = wanted->flags & POSIX_SPAWN_SETSIGDEF ? wanted->defaults : 0;
        for (int i = 0; i < SIGNALS; i++)
            if (parent->actions[i].handler == (uint64_t)SIG_IGN && !(defaults >> i & 1))
                child->actions[i].handler = (uint64_t)SIG_IGN;
        view_inherit(&child->view, &parent->view);
        child->group = wanted->flags & POSIX_SPAWN_SETSID      ? 0
                       : wanted->flags & POSIX_SPAWN_SETPGROUP ? wanted->group
                                                               : parent->group;
    }
    runtime_unlock(parent->runtime);
    return child;
}

static long spawn(const struct call *call, const char *path, const struct strings *strings,
                  const struct spawn_attributes *wanted)
{
    struct process *child = new_child(call, wanted);
    if (!child)
        return -ENOMEM;
    struct file *program = NULL;
    int result = descriptors_inherit(&child->descriptors, &call->process->descriptors);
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
        result = process_start(child, call->process, result, path, strings, mask, &why);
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
