/*
 * Policy 2: at a label %r15 is the data stack, and %rsp is in the control area. Between labels
 * either may hold anything.
 */
#include "domain/control.h"

#include <string.h>

static int start(struct domain *domain, uint64_t *reg, uint64_t stack, uint64_t distance)
{
    reg[R15] = stack;
    reg[RSP] = control_of(domain, stack + distance);
    return control_commit(domain, reg[RSP] - 8);
}

static uint64_t stack(const struct domain *domain, const uint64_t *reg)
{
    const uint64_t base = domain->window.base;
    return reg[RSP] - base < GS_WINDOW ? reg[RSP] : base + (uint32_t)reg[R15];
}

static void show(const struct domain *domain, const uint64_t *reg, uint64_t *shown)
{
    memcpy(shown, reg, REGISTERS * sizeof *reg);
    shown[RIP] = to_guest(domain, reg[RIP]);
    shown[RSP] = to_guest(domain, stack(domain, reg));
    if (control_holds(domain, reg[RSP]))
        shown[R15] = reg[RSP] - domain->window.control;
}

static void accept_edit(const struct domain *domain, uint64_t *reg, const uint64_t *edited)
{
    memcpy(reg, edited, REGISTERS * sizeof *reg);
    reg[RIP] = to_host(domain, edited[RIP]);
    reg[R15] = to_host(domain, edited[RSP]);
    reg[RSP] = control_at(domain, edited[R15]);
}

/* The verifier has proved the first test, and only `call` can have written the word. */
static const char *leave_gate(const struct domain *domain, uint64_t *reg)
{
    uint64_t target;
    if (!control_holds(domain, reg[RSP]) || reg[RSP] % sizeof target)
        return "it entered the gate with %rsp outside its control area";
    if (!platform_copy(&target, (const void *)reg[RSP], sizeof target) ||
        !domain_module_at(domain, target))
        return "it entered the gate with no return address on its control stack";
    reg[RIP] = target;
    reg[RSP] += sizeof target;
    reg[RCX] = 0;
    return NULL;
}

/* The restorer calls the handler, so that the runtime never makes up a return site. */
static const char *enter_handler(const struct domain *domain, uint64_t *reg,
                                 struct handler_entry entry)
{
    if (!domain_is_label(domain, entry.restorer))
        return "its signal handler's restorer is not a label";
    reg[RSP] = control_holds(domain, reg[RSP])
                   ? reg[RSP] & -UINT64_C(8)
                   : control_of(domain, stack(domain, reg) + entry.distance);
    reg[R15] = entry.frame + 8;
    reg[RIP] = entry.restorer;
    reg[RAX] = to_guest(domain, entry.handler);
    return NULL;
}

const struct convention split_stack = {
    .split = true,
    .red_zone = 256,
    .start = start,
    .stack = stack,
    .show = show,
    .accept = accept_edit,
    .leave_gate = leave_gate,
    .enter_handler = enter_handler,
};
