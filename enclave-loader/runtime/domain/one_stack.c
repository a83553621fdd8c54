/* Policy 1: return addresses are in the data, at %rsp, and each must be a label. */
#include "domain/domain.h"

#include <string.h>

static int start(struct domain *domain, uint64_t *reg, uint64_t stack, uint64_t distance)
{
    (void)domain, (void)distance;
    reg[RSP] = stack;
    return 0;
}

static uint64_t stack(const struct domain *domain, const uint64_t *reg)
{
    (void)domain;
    return reg[RSP];
}

static void show(const struct domain *domain, const uint64_t *reg, uint64_t *shown)
{
    (void)domain;
    memcpy(shown, reg, REGISTERS * sizeof *reg);
}

static void accept_edit(const struct domain *domain, uint64_t *reg, const uint64_t *edited)
{
    show(domain, edited, reg);
}

static const char *leave_gate(const struct domain *domain, uint64_t *reg)
{
    uint64_t target;
    if (domain_read(domain, &target, reg[RSP], sizeof target))
        return "it entered the gate with %rsp outside its data";
    if (!domain_is_label(domain, target))
        return "it entered the gate with a return address that is not a label";
    reg[RIP] = reg[RCX] = target;
    reg[RSP] += sizeof target;
    return NULL;
}

static const char *enter_handler(const struct domain *domain, uint64_t *reg,
                                 struct handler_entry entry)
{
    (void)domain;
    reg[RIP] = entry.handler;
    reg[RSP] = entry.frame;
    reg[RAX] = 0;
    return NULL;
}

const struct convention one_stack = {
    .red_zone = 128,
    .start = start,
    .stack = stack,
    .show = show,
    .accept = accept_edit,
    .leave_gate = leave_gate,
    .enter_handler = enter_handler,
};
