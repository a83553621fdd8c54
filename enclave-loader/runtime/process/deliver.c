/*
 * Entering a domain's signal handlers and returning from them: the loader's duty 8.
 *
 * The handler gets a copy of the interrupted context. The context itself stays out here, and only
 * it can be resumed at an instruction that is not a label.
 */
#include "domain/live/loaded.h"
#include "domain/vault/vault.h"
#include "process/signals/stop.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    RETURN_REACH = 512,       /* how far below its frame a restorer may call the gate */
    ARITHMETIC_FLAGS = 0xcd5, /* and the direction flag */
    FXSAVE_USED = 416,
    SMALLEST_SIGNAL_STACK = 2048,
};

/* As Linux lays it out. Changes to `fxsave` are not taken back. */
struct frame {
    uint64_t restorer;
    struct user_context {
        uint64_t flags, link;
        struct signal_stack stack;
        uint64_t reg[REGISTERS], unused[5], fxsave_address, reserved[8];
        uint64_t mask, rest_of_libc_mask[15];
    } context;
    struct signal_info info;
    uint8_t rest_of_info[sizeof(siginfo_t) - sizeof(struct signal_info)];
    uint64_t padding;
    uint8_t fxsave[512];
};
_Static_assert(offsetof(struct frame, fxsave) % 16 == 8,
               "the frame starts 8 past a multiple of 16");

static void report_fault(const struct thread *thread, const struct fault *fault)
{
    struct domain *domain = thread->domain;
    uint64_t rip = thread->cpu->context.reg[RIP];
    char place[256] = "a label forged outside the code", cause[128] = "";
    const bool in_vault = vault_stands_at(domain, fault->address);
    mutex_lock(&domain->code_lock);
    const struct module *module = domain_module_at(domain, rip);
    if (module && module->serial && module->serial != thread->cpu->context.module)
        module = NULL; /* it was loaded since the fault */
    const struct loaded_module *loaded = module ? loaded_at(domain, rip) : NULL;
    if (loaded)
        sprintf(place, "address %#" PRIx64 " of the module %.200s", rip - module->bias,
                loaded->name[0] ? loaded->name : "with no path");
    else if (module)
        sprintf(place, "program address %#" PRIx64, rip - module->bias);
    else if (fault->kind != FAULT_IN_GUARD)
        strcpy(place, "a return");
    if (fault->kind == FAULT_IN_GUARD)
        strcpy(cause, ": a cfi_guard stopped a jump, call or return");
    else if (fault->kind == FAULT_NO_RETURN)
        strcpy(cause, ": there is no return address on its control stack");
    else if (fault->kind == FAULT_CONTROL_FULL)
        strcpy(cause, ": its control stack cannot grow within the limits on memory and mappings");
    else if (fault->kind == FAULT_CONTROL_END)
        strcpy(cause, ": its control stack ran off the end of the control area");
    else if (fault->signal == SIGILL)
        strcpy(cause, ": a trap, such as that of a jump or return to what is not a label");
    else if (fault->signal == SIGFPE)
        strcpy(cause, ": an arithmetic error");
    else if (in_vault)
        sprintf(cause, ": bad access to %#" PRIx64 " (in the vault, which needs its accessors)",
                fault_to_guest(domain, fault->address));
    else if (fault->address && fault->code != SEGV_BNDERR)
        sprintf(cause, ": bad access to %#" PRIx64 " (%s)",
                fault_to_guest(domain, fault->address), domain_describe(domain, fault->address));
    else
        strcpy(cause, domain->confinement.mpx ? ": an access out of bounds, or misaligned"
                                              : ": a misaligned or invalid access");
    mutex_unlock(&domain->code_lock);
    log_line(&thread->process->log, OCCLUM_LOG_FAULTS, "SIG%s at %s%s", sigabbrev_np(fault->signal),
             place, cause);
    if (fault->kind == FAULT_CONTROL_FULL)
        log_shortage(&thread->process->log, -ENOMEM);
}

static bool on_signal_stack(const struct thread *thread)
{
    return thread_stack(thread) - to_host(thread->domain, thread->signal_stack.start) - 1 <
           thread->signal_stack.size;
}

struct signal_stack signal_stack_describe(const struct thread *thread)
{
    struct signal_stack stack = thread->signal_stack;
    stack.flags = !stack.size ? SS_DISABLE : on_signal_stack(thread) ? SS_ONSTACK : 0;
    return stack;
}

int signal_stack_set(struct thread *thread, struct signal_stack stack)
{
    if (on_signal_stack(thread))
        return -EPERM;
    if (stack.flags == SS_DISABLE)
        stack = (struct signal_stack){0};
    else if (stack.flags)
        return -EINVAL;
    else if (stack.size < SMALLEST_SIGNAL_STACK)
        return -ENOMEM;
    else if (!domain_buffer(thread->domain, stack.start, stack.size))
        return -EFAULT;
    thread->signal_stack = stack;
    return 0;
}

/*
 * Decides the fate of an interrupted call, given the handler that is about to run, if any. To
 * start again is to enter the gate again: it is a label, and checks the return address anew.
 */
static void restart_call(struct thread *thread, const struct action *handler, int signal)
{
    struct interrupted_call call = thread->interrupted;
    struct waiter *waiter = &thread->waiter;
    bool again = !handler;
    if (handler && signal != CANCEL_SIGNAL)
        again = waiter->was_ready ||
                (call.restarts && (handler->flags & SA_RESTART) && !waiter->deadline);
    thread->interrupted.present = waiter->was_ready = false;
    if (handler)
        waiter->deadline = 0;
    if (!call.present || !again)
        return;
    uint64_t *reg = thread->cpu->context.reg;
    reg[RAX] = call.number;
    reg[RSP] -= 8;
    reg[RIP] = window_gate(&thread->domain->window);
}

/* A handler that leaves by longjmp never returns, so forget the overwritten and the oldest. */
static bool keep_context(struct thread *thread, uint64_t address)
{
    int kept = 0;
    for (int i = 0; i < thread->frame_count; i++) {
        struct signal_frame *old = thread->frames[i];
        bool overwritten =
            old->address - address + sizeof(struct frame) - 1 < 2 * sizeof(struct frame) - 1;
        if (overwritten || (i == 0 && thread->frame_count == MAX_SIGNAL_FRAMES))
            free(old);
        else
            thread->frames[kept++] = old;
    }
    thread->frame_count = kept;
    struct signal_frame *saved = aligned_alloc(alignof(struct signal_frame), sizeof *saved);
    if (!saved)
        return false;
    saved->context = thread->cpu->context;
    saved->address = address;
    saved->inherited = false;
    saved->at_gate_return = saved->context.reg[RIP] == thread->gate_return.address &&
                            saved->context.module == thread->gate_return.module;
    thread->frames[thread->frame_count++] = saved;
    return true;
}

static const char *aim_at_handler_locked(struct thread *thread, const struct signal_info *info)
{
    struct action *action = &thread->process->actions[info->signal - 1];
    struct context *context = &thread->cpu->context;
    const struct domain *domain = thread->domain;
    const bool nested = on_signal_stack(thread);
    struct handler_entry entry = {.handler = to_host(domain, action->handler),
                                  .restorer = to_host(domain, action->restorer),
                                  .distance = nested ? thread->signal_distance : thread->distance};
    if (!domain_is_label(domain, entry.handler))
        return "its signal handler is not a label";
    restart_call(thread, action, info->signal);

    uint64_t top = to_guest(domain, thread_stack(thread)) - domain->convention->red_zone;
    if ((action->flags & SA_ONSTACK) && thread->signal_stack.size && !nested) {
        uint64_t signal_top = thread->signal_stack.start + thread->signal_stack.size;
        thread->signal_distance = top + thread->distance - signal_top;
        top = signal_top;
    }
    uint64_t address = ((top - sizeof(struct frame)) & -UINT64_C(16)) - 8;
    struct frame frame = {
        .restorer = action->restorer,
        .context = {.stack = signal_stack_describe(thread),
                    .fxsave_address = address + offsetof(struct frame, fxsave),
                    .mask = thread->restore_mask ? thread->mask_to_restore : thread->mask},
        .info = *info,
    };
    domain->convention->show(domain, context->reg, frame.context.reg);
    memcpy(frame.fxsave, context->xsave, FXSAVE_USED);
    if (domain_write(domain, address, &frame, sizeof frame))
        return "there is no room for a signal frame on its stack";
    if (!keep_context(thread, address))
        return "the host has no memory to keep an interrupted context";

    entry.frame = to_host(domain, address);
    const char *problem = domain->convention->enter_handler(domain, context->reg, entry);
    if (problem)
        return problem;
    context_put(context, code_save(domain, context->reg[RIP]));
    platform_clear_vectors(context);
    context->reg[RFLAGS] = PLAIN_FLAGS;
    context->reg[RDI] = (uint64_t)info->signal;
    context->reg[RSI] = address + offsetof(struct frame, info);
    context->reg[RDX] = address + offsetof(struct frame, context);

    thread->restore_mask = false;
    signal_set_mask_locked(thread, thread->mask | action->mask |
                                       (action->flags & SA_NODEFER ? 0 : SIGNAL_BIT(info->signal)));
    if (action->flags & SA_RESETHAND)
        action->handler = (uint64_t)SIG_DFL;
    return NULL;
}

/* Returns NULL, or why the handler cannot be entered. */
static const char *enter_handler_locked(struct thread *thread, const struct signal_info *info)
{
    mutex_lock(&thread->domain->code_lock);
    const char *problem = aim_at_handler_locked(thread, info);
    mutex_unlock(&thread->domain->code_lock);
    return problem;
}

static bool has_handler(const struct process *process, int signal)
{
    uint64_t handler = process->actions[signal - 1].handler;
    return handler != (uint64_t)SIG_DFL && handler != (uint64_t)SIG_IGN;
}

static void deliver_fault(struct thread *thread)
{
    struct process *process = thread->process;
    struct fault fault = thread->cpu->fault;
    thread->cpu->fault.signal = 0;
    if (thread->domain->shuffle && (fault.signal == SIGILL || fault.signal == SIGFPE))
        fault.address = thread->cpu->context.reg[RIP]; /* the same instruction, at home */
    struct signal_info info = {.signal = fault.signal,
                               .code = fault.code,
                               .address = fault_to_guest(thread->domain, fault.address)};

    runtime_lock(process->runtime);
    bool settled = process->exiting ||
                   (fault.kind == FAULT_PLAIN && has_handler(process, fault.signal) &&
                    !(thread->mask & SIGNAL_BIT(fault.signal)) &&
                    !enter_handler_locked(thread, &info));
    runtime_unlock(process->runtime);
    if (!settled) {
        process_end(process, fault.signal);
        report_fault(thread, &fault);
    }
}

static void act_by_default_locked(struct process *process, const struct signal_info *info)
{
    if (signal_ignored(process, info->signal) || info->never_fatal)
        return;
    if (SIGNAL_BIT(info->signal) & STOP_SIGNALS)
        stop_begin_locked(process, info->signal);
    else
        process_end_locked(process, info->signal);
}

bool signal_deliver(struct thread *thread)
{
    struct process *process = thread->process;
    const char *problem = NULL;
    if (thread->cpu->fault.signal)
        deliver_fault(thread);

    runtime_lock(process->runtime);
    thread->cpu->attention = 0;
    struct signal_info info;
    while (!thread->exiting && !process->exiting && !problem && !process->stop_signal &&
           signal_take_locked(thread, ~thread->mask, &info)) {
        if (has_handler(process, info.signal))
            problem = enter_handler_locked(thread, &info);
        else
            act_by_default_locked(process, &info);
    }
    if (process->stop_signal && !thread->exiting && !process->exiting) {
        stop_thread_locked(thread); /* and come back here, with its call still undecided */
        runtime_unlock(process->runtime);
        return true;
    }
    restart_call(thread, NULL, 0);
    signal_set_mask_locked(thread, thread->restore_mask ? thread->mask_to_restore : thread->mask);
    thread->restore_mask = false;
    bool again = !thread->exiting && !process->exiting;
    runtime_unlock(process->runtime);

    if (problem)
        thread_violation(thread, problem);
    return again && !problem;
}

/* Takes the newest context whose frame lies just above the stack, and drops all that are newer. */
static struct signal_frame *take_context(struct thread *thread)
{
    uint64_t stack = to_guest(thread->domain, thread_stack(thread));
    while (thread->frame_count) {
        struct signal_frame *saved = thread->frames[--thread->frame_count];
        if (saved->address + 8 - stack <= RETURN_REACH)
            return saved;
        free(saved);
    }
    return NULL;
}

/* Records which module the label is in, as that may have gone by the time the thread enters. */
static bool aim_at_label(struct domain *domain, struct context *context, uint64_t address)
{
    mutex_lock(&domain->code_lock);
    const bool is_label = domain_is_label(domain, address);
    if (is_label)
        context_put(context, code_save(domain, address));
    mutex_unlock(&domain->code_lock);
    return is_label;
}

static const char *resume(struct thread *thread, struct signal_frame *saved)
{
    struct domain *domain = thread->domain;
    uint64_t *reg = saved->context.reg, shown[REGISTERS];
    if (saved->at_gate_return) /* for a signal that comes before it has gone on */
        thread->gate_return = place_of(&saved->context);
    struct user_context copy;
    if (domain_read(domain, &copy, saved->address + offsetof(struct frame, context), sizeof copy))
        return "its signal frame is no longer mapped";
    domain->convention->show(domain, reg, shown);
    if (saved->inherited || memcmp(copy.reg, shown, sizeof shown)) {
        uint64_t rip = to_host(domain, copy.reg[RIP]);
        if (!(saved->at_gate_return && rip == reg[RIP]) &&
            !aim_at_label(domain, &saved->context, rip))
            return saved->inherited
                       ? "it was forked in a signal handler, and cannot return to the instruction "
                         "that the signal interrupted in its parent"
                       : "a signal handler edited its context to resume at what is not a label";
        if (!domain_owns(domain, to_host(domain, copy.reg[RSP]), 0))
            return "a signal handler edited its context to resume with %rsp outside its data";
        domain->convention->accept(domain, reg, copy.reg);
        reg[RFLAGS] = (reg[RFLAGS] & ARITHMETIC_FLAGS) | PLAIN_FLAGS;
    }
    thread->cpu->context = saved->context;
    signal_set_mask(thread, copy.mask);
    return NULL;
}

void signal_return(struct thread *thread)
{
    struct signal_frame *saved = take_context(thread);
    const char *problem = saved ? resume(thread, saved) : "it returned from no signal handler";
    free(saved);
    if (problem)
        thread_violation(thread, problem);
}
