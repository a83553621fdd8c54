/*
 * Files in memory. Each job has a store of its own, which holds its /tmp, its /dev/shm and its
 * memfd files, so one mount shows each job a different tree.
 */
#ifndef FS_MEMORY_MEMORY_H
#define FS_MEMORY_MEMORY_H

#include "fs/mount.h"

/* In a guarded tree each file has an access list. */
enum tree { OPEN_TREE, GUARDED_TREE, TREES };

/* `tree` points to one of those. */
int memory_mount(struct mount **mount, const void *tree);

/* It is charged to the quota, and takes at most `size` bytes. The owner owns the trees' roots. */
struct store *store_new(struct quota *quota, uint64_t size, const struct caller *owner);

/* These count the processes. After the last, only what is still open is left. */
struct store *store_join(struct store *store);
void store_leave(struct store *store);

uint64_t store_used(const struct store *store);

/* As memfd_create. */
int memory_file_new(struct file **file, const struct caller *caller, const char *name,
                    bool sealable, struct quota *quota);

#endif
