#include "gate/gate.h"
#include "syscalls/calls.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

enum {
    ON_FILE = 1,
    SOCKET_ONLY = 2,
    PATH_TOO = 4,
    ON_SOCKET = ON_FILE | SOCKET_ONLY,
    ON_ANY_FILE = ON_FILE | PATH_TOO,
    ON_MEMORY = 8,
    RESTARTS = 16,
    DEFERRED = 32,
    BORROWS = 64,
};

struct call_entry {
    long (*serve)(struct call *call);
    const char *name;
    int arguments, flags;
};

static const struct call_entry calls[] = {
#define SAME(name, as, arguments, flags) [SYS_##name] = {sys_##as, #name, arguments, flags},
#define CALL(name, arguments, flags) [SYS_##name] = {sys_##name, #name, arguments, flags},
#include "syscalls/calls.def"
};
#define CALL_COUNT (sizeof calls / sizeof *calls)

/* Linux's names, for the calls that are not served. */
static const char *const linux_names[] = {
#include "linux_names.inc"
};

static const char *linux_name(uint64_t number)
{
    return number < sizeof linux_names / sizeof *linux_names ? linux_names[number] : NULL;
}

__attribute__((cold)) static long not_served(const struct call *call)
{
    const char *name = linux_name(call->number);
    if (name)
        explain("the system call %s is not served, and no option allows it", name);
    else
        explain("there is no system call %" PRIu64, call->number);
    return -ENOSYS;
}

__attribute__((cold)) static void trace(const struct call *call, const struct call_entry *entry,
                                        long result)
{
    char text[256];
    const char *name = entry ? entry->name : linux_name(call->number);
    int length =
        name ? sprintf(text, "%s(", name) : sprintf(text, "call_%" PRIu64 "(", call->number);
    for (int i = 0; i < (entry ? entry->arguments : 3); i++)
        length += sprintf(text + length, "%s%#" PRIx64, i ? ", " : "", call->a[i]);
    const char *error = result < 0 && result > -4096 ? strerrorname_np((int)-result) : NULL;
    if (error)
        log_line(&call->process->log, OCCLUM_LOG_CALLS, "%s) = -%s", text, error);
    else
        log_line(&call->process->log, OCCLUM_LOG_CALLS,
                 result > 0xffffff ? "%s) = %#lx" : "%s) = %ld", text, result);
}

INLINED long serve_on_file(struct call *call, const struct call_entry *entry)
{
    struct descriptors *table = &call->process->descriptors;
    const int fd = (int)call->a[0];
    const bool borrows = (entry->flags & BORROWS) && call->process->thread_count == 1;
    call->file = borrows                   ? descriptor_borrow(table, fd)
                 : entry->flags & PATH_TOO ? descriptor_get_any(table, fd)
                                           : descriptor_get(table, fd);
    if (!call->file)
        return descriptor_error(table, fd);
    bool refused = (entry->flags & SOCKET_ONLY) && !call->file->ops->socket;
    long result = refused ? -ENOTSOCK : entry->serve(call);
    if (!borrows)
        file_put(call->file);
    return result;
}

static long serve_on_memory(struct call *call, const struct call_entry *entry)
{
    mutex_lock(&call->thread->domain->space.lock);
    long result = entry->serve(call);
    mutex_unlock(&call->thread->domain->space.lock);
    return result;
}

INLINED void serve(struct thread *thread, const struct call_entry *entry)
{
    uint64_t *reg = thread->cpu->context.reg;
    struct call call = {
        .thread = thread,
        .process = thread->process,
        .number = reg[RAX],
        .a = {reg[RDI], reg[RSI], reg[RDX], reg[R10], reg[R8], reg[R9]},
    };
    thread->gate_return = place_of(&thread->cpu->context);
    const unsigned logged = call.process->runtime->log.what;
    if (logged & OCCLUM_LOG_DENIALS)
        explain_begin();
    long result = !entry                     ? not_served(&call)
                  : entry->flags & ON_FILE   ? serve_on_file(&call, entry)
                  : entry->flags & ON_MEMORY ? serve_on_memory(&call, entry)
                                             : entry->serve(&call);
    reg[RAX] = (uint64_t)result;
    if (result == -EINTR && !(entry->flags & DEFERRED)) {
        thread->interrupted = (struct interrupted_call){true, entry->flags & RESTARTS, call.number};
        thread->cpu->attention = 1;
    } else {
        thread->waiter.deadline = 0;
        thread->waiter.was_ready = false;
    }
    if (result < 0)
        log_shortage(&call.process->log, (int)result);
    if (logged & OCCLUM_LOG_DENIALS)
        explain_end(&call.process->log, result < 0);
    if (logged & OCCLUM_LOG_CALLS)
        trace(&call, entry, result);
}

static void serve_deferred(struct thread *thread)
{
    serve(thread, &calls[thread->cpu->context.reg[RAX]]);
}

void gate(struct cpu *cpu)
{
    struct thread *thread = cpu->owner;
    uint64_t *reg = cpu->context.reg;
    const char *problem = thread->domain->convention->leave_gate(thread->domain, reg);
    if (problem) {
        thread_violation(thread, problem);
        return;
    }
    reg[R11] = 0;
    reg[RFLAGS] = PLAIN_FLAGS;

    const struct call_entry *entry =
        reg[RAX] < CALL_COUNT && calls[reg[RAX]].serve ? &calls[reg[RAX]] : NULL;
    if (entry && (entry->flags & DEFERRED)) {
        thread->deferred = serve_deferred;
        cpu->attention = 1;
        return;
    }
    const bool crosses = stop_possible(&thread->domain->stop);
    if (crosses)
        thread_just_left(thread);
    serve(thread, entry);
    if (crosses)
        thread_about_to_enter(thread);
}
