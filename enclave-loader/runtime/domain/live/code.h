/*
 * A live domain is one whose code may change while it runs.
 *
 * The runtime changes its list of modules and its control words only between code_begin_change and
 * code_end_change. So they may be read by a thread that is inside, or under the address space's
 * lock. The list may also be read under `code_lock`, which is held only briefly, and under which no
 * other lock is taken.
 *
 * No address of code is kept across a change, but as a `struct code_place`.
 */
#ifndef DOMAIN_CODE_H
#define DOMAIN_CODE_H

#include "domain/domain.h"

struct code_place {
    uint64_t address; /* in the home, for code that is shuffled */
    uint64_t module; /* the serial number of the one that lay there */
};

/* Before the domain has a thread, or during a change. It stays live. */
void code_make_live(struct domain *domain);

/* Stops the domain and takes the address space's lock. The caller is as for stop_all. */
void code_begin_change(struct domain *domain);
void code_end_change(struct domain *domain);

/* During a change, and under code_lock. A module's code is mapped for as long as it is listed. */
void code_link(struct domain *domain, struct module *module);
void code_unlink(struct domain *domain, const struct module *module);

/* From any value of %rip or of a control word, and back. That gives 0 if the code has gone. */
struct code_place code_save(const struct domain *domain, uint64_t address);
uint64_t code_restore(const struct domain *domain, struct code_place place);

static inline struct code_place place_of(const struct context *context)
{
    return (struct code_place){context->reg[RIP], context->module};
}

static inline void context_put(struct context *context, struct code_place place)
{
    context->reg[RIP] = place.address;
    context->module = place.module;
}

#endif
