/* What a program finds when it starts: the System V stack, and its first registers. */
#ifndef DOMAIN_STARTUP_H
#define DOMAIN_STARTUP_H

#include "base/user.h"
#include "domain/domain.h"

/* NUL-terminated strings end to end: the arguments, then the environment. */
struct strings {
    char *bytes;
    size_t size, capacity, arguments, variables;
};
int strings_add(struct strings *strings, const char *bytes, size_t size);

struct startup {
    const struct strings *strings;
    const struct user *user;
};

/* For a domain that was just made from this image. Returns 0 or a negative errno. */
int startup_prepare(struct domain *domain, const struct image *image, const struct startup *startup,
                    struct context *context);

#endif
