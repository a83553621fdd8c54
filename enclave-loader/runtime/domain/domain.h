/*
 * A domain: a window, the images placed in it, and the address space for their data. It knows of no
 * process, and lasts while a process or a thread holds it.
 *
 * From a random page of the window: an arena if it is shuffled, code, guard, data segments, guard,
 * stack, heap. In gs the region is the whole window. In mpx it is the address space, which runs
 * from the data segments on.
 */
#ifndef DOMAIN_DOMAIN_H
#define DOMAIN_DOMAIN_H

#include "domain/convention.h"
#include "domain/live/stop.h"

#include <errno.h>

struct domain {
    struct confinement confinement;
    struct window window;
    struct module program; /* heads the list. Its approval's policy is the domain's. */
    const struct convention *convention;
    uint64_t origin; /* what the program's pointers count from */
    struct space space, control;
    uint64_t stack_start, stack_end;
    uint64_t arguments_start, arguments_end; /* the program's pointers to its argv's strings */
    struct lineage *_Atomic lineage; /* fork/spare.c: once it has forked, or if it is a fork */
    _Atomic int references;

    struct stop stop;
    _Atomic bool live; /* live/code.h has the rules for these two */
    struct mutex code_lock;
    uint64_t changes;        /* how many there have been */
    struct shuffle *shuffle; /* if the program has a table of pieces */
    uint64_t last_serial; /* of a module */
};

/* `memory` limits data and heap. A failure returns a negative errno, and may set *why. */
int domain_new(struct domain **domain, struct image *image, uint64_t memory, uint64_t stack,
               struct quota *quota, const char **why);
struct domain *domain_hold(struct domain *domain);
void domain_put(struct domain *domain);

/* The first and the last step of making one: a window, unless given, and what confines it. */
struct domain *domain_allocate(const struct convention *convention, bool mpx, uint64_t size,
                               const struct window *window, struct quota *quota);
void domain_confine(struct domain *domain);

/* Refunds the quota ahead of a domain_put, which is slow, if the caller is the only holder. */
void domain_refund_early(struct domain *domain);

/* ---- The host's addresses, which are also what %rip, %rsp and the FS base hold --------------- */

/* These three read the list of modules: see live/code.h. */
const struct module *domain_module_at(const struct domain *domain, uint64_t address);
bool domain_is_label(const struct domain *domain, uint64_t address);
const char *domain_describe(const struct domain *domain, uint64_t address);

/*
 * The one test that every address from a domain passes. It says that the range is the domain's
 * own data, not that it is mapped: only the kernel or platform_copy may touch it.
 */
static inline bool domain_owns(const struct domain *domain, uint64_t address, uint64_t size)
{
    return extents_cover(&domain->space.extents, address, size);
}

/* ---- The program's pointers ------------------------------------------------------------------ */

/*
 * Each pointer from or to a program goes through these. Under policy 1 it is a host's address.
 * Under policy 2 it is an offset, and one with its upper half set comes out beyond the window.
 */
static inline uint64_t to_host(const struct domain *domain, uint64_t pointer)
{
    return pointer + domain->origin;
}

static inline uint64_t to_guest(const struct domain *domain, uint64_t address)
{
    return address - domain->origin;
}

/* The same for the address of a fault, which may be anywhere. No offset lies outside the window. */
static inline uint64_t fault_to_guest(const struct domain *domain, uint64_t address)
{
    return domain->origin ? (uint32_t)address : address;
}

/* A buffer for the kernel or platform_copy, or NULL. An empty one may have any pointer. */
static inline void *domain_buffer(const struct domain *domain, uint64_t pointer, uint64_t size)
{
    uint64_t address = size ? to_host(domain, pointer) : domain->space.extents.start;
    return domain_owns(domain, address, size) ? (void *)address : NULL;
}

/* These return 0 or -EFAULT. */
static inline int domain_read(const struct domain *domain, void *to, uint64_t pointer, size_t size)
{
    const void *from = domain_buffer(domain, pointer, size);
    return from && platform_copy(to, from, size) ? 0 : -EFAULT;
}

static inline int domain_write(const struct domain *domain, uint64_t pointer, const void *from,
                               size_t size)
{
    void *to = domain_buffer(domain, pointer, size);
    return to && platform_copy(to, from, size) ? 0 : -EFAULT;
}

#endif
