/* The limits of one process, which its children inherit. base/quota.h has those on a whole tree. */
#ifndef PROCESS_LIMITS_H
#define PROCESS_LIMITS_H

#include <stdint.h>
#include <sys/resource.h>

struct process;

struct limits {
    struct rlimit of[RLIM_NLIMITS];
    uint64_t threads;
    int64_t shuffle_interval; /* the longest that a layout is in use, in nanoseconds, or 0 */
    _Atomic uint64_t descriptors; /* the soft RLIMIT_NOFILE, to read without runtime->lock */
};

void limits_init(struct limits *limits, uint64_t memory, uint64_t stack, uint64_t threads,
                 uint64_t descriptors);

/* The sizes, in whole pages, of a domain that is made under these limits. */
uint64_t limits_memory(const struct limits *limits);
uint64_t limits_stack(const struct limits *limits);

/* Reads an RLIMIT_* into *old, and sets it if `wanted` is not NULL. */
int limits_exchange(struct process *process, int resource, const struct rlimit *wanted,
                    struct rlimit *old);

#endif
