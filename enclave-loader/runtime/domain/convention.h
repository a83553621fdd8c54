/*
 * What differs between the policies once a domain runs: where its stacks are, and so how it is
 * entered and how its registers are shown to it. Each function that sets registers leaves the state
 * that the policy requires at a label.
 *
 * `reg` is a context's registers. Addresses are the host's, but for those in `shown` and `edited`.
 */
#ifndef DOMAIN_CONVENTION_H
#define DOMAIN_CONVENTION_H

#include "domain/module.h"

struct domain;

struct handler_entry {
    uint64_t handler, restorer;
    uint64_t frame;    /* starts with the restorer's pointer, and the ucontext follows */
    uint64_t distance; /* from the interrupted stack to the place that owns its control stack */
};

struct convention {
    bool split;        /* the domain has a control area, and its pointers are offsets */
    uint64_t red_zone; /* below the data stack, where no signal's frame goes */

    /* A new thread's stacks. `stack` is in the data. Returns 0 or a negative errno. */
    int (*start)(struct domain *domain, uint64_t *reg, uint64_t stack, uint64_t distance);

    /* Where the program's data stack is. It may be anywhere. */
    uint64_t (*stack)(const struct domain *domain, const uint64_t *reg);

    /* The registers as a signal's frame has them. */
    void (*show)(const struct domain *domain, const uint64_t *reg, uint64_t *shown);

    /* Takes them back. Their %rip may be entered, and their %rsp is in the data. */
    void (*accept)(const struct domain *domain, uint64_t *reg, const uint64_t *edited);

    /* These two return NULL, or why the process must end. The first pops the gate's way back. */
    const char *(*leave_gate)(const struct domain *domain, uint64_t *reg);
    const char *(*enter_handler)(const struct domain *domain, uint64_t *reg,
                                 struct handler_entry entry);
};

extern const struct convention one_stack, split_stack; /* of policy 1 and policy 2 */

static inline const struct convention *convention_of(const struct image *image)
{
    return image->checked.approval.policy_version == 2 ? &split_stack : &one_stack;
}

#endif
