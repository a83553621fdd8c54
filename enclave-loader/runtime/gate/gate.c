/* The gate, once switch.S has reached the host's stack: the loader's duty 7. */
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
};

/* musl cancels a thread with this signal, and needs the blocked call to return. */
enum { CANCEL_SIGNAL = 33 };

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

__attribute__((cold)) static void trace(const struct call *call, const struct call_entry *entry,
                                        long result)
{
    char text[256];
    const char *name = entry ? entry->name : NULL;
    if (!name && call->number < sizeof linux_names / sizeof *linux_names)
        name = linux_names[call->number];
    int length =
        name ? sprintf(text, "%s(", name) : sprintf(text, "call_%" PRIu64 "(", call->number);
    for (int i = 0; i < (entry ? entry->arguments : 3); i++)
        length += sprintf(text + length, "%s%#" PRIx64, i ? ", " : "", call->a[i]);
    const char *error = result < 0 && result > -4096 ? strerrorname_np((int)-result) : NULL;
    if (error)
        log_line(&call->process->log, OCCLUM_LOG_CALLS, "%s) = -%s", text, error);
    else
        log_line(&call->process->log, OCCLUM_LOG_CALLS, result > 0xffffff ? "%s) = %#lx" : "%s) = %ld",
                 text, result);
}

static long serve_on_file(struct call *call, const struct call_entry *entry)
{
    struct descriptors *table = &call->process->descriptors;
    call->file = entry->flags & PATH_TOO ? descriptor_get_any(table, (int)call->a[0])
                                         : descriptor_get(table, (int)call->a[0]);
    if (!call->file)
        return -EBADF;
    bool refused = (entry->flags & SOCKET_ONLY) && !call->file->ops->socket;
    long result = refused ? -ENOTSOCK : entry->serve(call);
    file_put(call->file);
    return result;
}

static long serve_on_memory(struct call *call, const struct call_entry *entry)
{
    mutex_lock(&call->process->domain->lock);
    long result = entry->serve(call);
    mutex_unlock(&call->process->domain->lock);
    return result;
}

static inline void serve(struct thread *thread, const struct call_entry *entry)
{
    uint64_t *reg = thread->cpu->context.reg;
    struct call call = {
        .thread = thread,
        .process = thread->process,
        .number = reg[RAX],
        .a = {reg[RDI], reg[RSI], reg[RDX], reg[R10], reg[R8], reg[R9]},
    };
    long result = !entry                     ? -ENOSYS
                  : entry->flags & ON_FILE   ? serve_on_file(&call, entry)
                  : entry->flags & ON_MEMORY ? serve_on_memory(&call, entry)
                                             : entry->serve(&call);
    reg[RAX] = (uint64_t)result;
    if (result == -EINTR && !(entry->flags & DEFERRED)) {
        thread->interrupted = entry;
        thread->cpu->attention = 1;
    } else {
        thread->waiter.deadline = 0;
        thread->waiter.was_ready = false;
    }
    if (call.process->runtime->log.what & OCCLUM_LOG_CALLS)
        trace(&call, entry, result);
}

void gate(struct cpu *cpu)
{
    struct thread *thread = cpu->owner;
    uint64_t *reg = cpu->context.reg, target;
    if (copy_in(thread->process, &target, reg[RSP], sizeof target)) {
        thread_violation(thread, "it entered the gate with %rsp outside its data");
        return;
    }
    if (!domain_is_label(thread->process->domain, target)) {
        thread_violation(thread, "it entered the gate with a return address that is not a label");
        return;
    }
    reg[RIP] = reg[RCX] = target;
    reg[RSP] += sizeof target;
    reg[R11] = 0;
    reg[RFLAGS] = PLAIN_FLAGS;

    const struct call_entry *entry =
        reg[RAX] < CALL_COUNT && calls[reg[RAX]].serve ? &calls[reg[RAX]] : NULL;
    if (entry && (entry->flags & DEFERRED)) {
        thread->deferred = entry;
        cpu->attention = 1;
    } else {
        serve(thread, entry);
    }
}

void gate_run_deferred(struct thread *thread)
{
    const struct call_entry *entry = thread->deferred;
    thread->deferred = NULL;
    if (entry)
        serve(thread, entry);
}

/*
 * Decides the fate of an interrupted call, given the handler that is about to run, if any. To
 * start again is to enter the gate again: it is a label, and checks the return address anew.
 */
void gate_restart(struct thread *thread, const struct action *handler, int signal)
{
    const struct call_entry *entry = thread->interrupted;
    uint64_t *reg = thread->cpu->context.reg;
    bool was_ready = thread->waiter.was_ready;
    thread->interrupted = NULL;
    thread->waiter.was_ready = false;
    if (!entry || (handler && signal == CANCEL_SIGNAL))
        return;
    if (handler && !was_ready &&
        (!(entry->flags & RESTARTS) || !(handler->flags & SA_RESTART) || thread->waiter.deadline))
        return;
    reg[RAX] = (uint64_t)(entry - calls);
    reg[RSP] -= 8;
    reg[RIP] = thread->process->domain->gate;
}

int copy_string(const struct process *process, char *to, uint64_t address, size_t capacity)
{
    for (size_t done = 0, size; done < capacity; done += size) {
        size = 256 - (address + done) % 256; /* never across a page, which may not be mapped */
        size = size < capacity - done ? size : capacity - done;
        if (copy_in(process, to + done, address + done, size))
            return -EFAULT;
        if (memchr(to + done, 0, size))
            return 0;
    }
    return -ENAMETOOLONG;
}

int copy_vectors(const struct process *process, struct iovec to[IOV_MAX], uint64_t address,
                 uint64_t count)
{
    if (count > IOV_MAX)
        return -EINVAL;
    if (copy_in(process, to, address, count * sizeof *to))
        return -EFAULT;
    for (uint64_t i = 0; i < count; i++)
        if (!(to[i].iov_base = buffer(process, (uint64_t)to[i].iov_base, to[i].iov_len)))
            return -EFAULT;
    return 0;
}
