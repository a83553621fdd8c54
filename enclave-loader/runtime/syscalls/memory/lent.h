/* Tells the files that lend their parts what becomes of the mappings. The space is locked. */
#ifndef SYSCALLS_MEMORY_LENT_H
#define SYSCALLS_MEMORY_LENT_H

#include "syscalls/calls.h"

/* Each comes before the change. They leave a range that is not mapped for that to refuse. */
int lent_grow(const struct space *space, uint64_t start, uint64_t new_size);
int lent_make_writable(const struct space *space, uint64_t start, uint64_t size);

/* As msync. */
int lent_write_back(const struct space *space, uint64_t start, uint64_t size, bool durably);

#endif
