/* An image as it lies in one window. */
#ifndef DOMAIN_MODULE_H
#define DOMAIN_MODULE_H

#include "image/image.h"
#include "domain/space/space.h"
#include "domain/window.h"

struct module {
    struct code_range code; /* first, since it links the modules */
    uint64_t serial;        /* 0 for the program. No other is used twice in a domain. */
    uint64_t bias; /* a host's address, less the same place's address in the file */
    occlum_approval approval;
    struct image *image; /* in use, if the domain can fork */
};

static inline struct module *module_next(const struct module *module)
{
    return (struct module *)module->code.next;
}

/* Places the code, and the data, which must fall in free pages of the space. May set *why. */
int module_place(struct module *module, struct image *image, uint64_t bias,
                 const struct window *window, struct space *space, const char **why);

/* Makes the segments that are not writable read-only. */
int module_protect_constants(const occlum_image *image, uint64_t bias, struct space *space);

/* For a module that has its image: its twin, `distance` away in another gs window, and the code. */
void module_copy(struct module *module, const struct module *original, uint64_t distance);
int module_copy_code(const struct module *module, const struct module *original);

#endif
