/*
 * Modules that a running gs program loads and unloads: the loader's duty 17.
 *
 * One lies in the address space: a guard, the code, a guard, the data. The first three are
 * USE_CODE, which no memory call changes. The data is a private copy, and ordinary memory.
 */
#ifndef DOMAIN_LOADED_H
#define DOMAIN_LOADED_H

#include "domain/live/code.h"

struct loaded_module {
    struct module module; /* whose serial number is not 0 */
    uint64_t data_start, data_end;
    uint64_t sealed_size; /* of the image's copy that it keeps alive, and is charged for */
    char name[];
};

struct placement {
    uint64_t bias, start, end; /* from the code's start to the data's end */
};

/*
 * The caller of these two is as for stop_all. They do nothing if *given_up is set when their turn
 * comes, or a process would end only after each of its threads' changes. A failure may set *why.
 */
int loaded_add(struct domain *domain, struct image *image, const char *name,
               const _Atomic bool *given_up, struct placement *placement, const char **why);
int loaded_remove(struct domain *domain, uint64_t start, const _Atomic bool *given_up);
extern const char loaded_other_profile[]; /* one such reason */

/* For a child that has its parent's extents, under the parent's address space's lock. */
int loaded_copy(struct domain *child, const struct domain *parent);

/* For a domain in which nothing will run again. It leaves the pages to the window's wiping. */
void loaded_refund(struct domain *domain);

/* These read the list of modules. The first gives the first for NULL. */
struct loaded_module *loaded_next(const struct domain *domain, const struct loaded_module *after);
const struct loaded_module *loaded_at(const struct domain *domain, uint64_t address);

#endif
