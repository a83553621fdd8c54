/* The running half of patches. toolchain/_patches/ writes the first four structures. */
#ifndef PATCHES_H
#define PATCHES_H

#define _GNU_SOURCE
#include <occlum/patch.h>
#include <unistd.h> /* before musl's inner headers, which make `syscall` a macro */

#include "dl.h"

#define APPLIED_ALREADY "the same patch is applied already"

enum { PATCH_VERSION = 1, ID_SIZE = 20 };

typedef int32_t relative; /* to its own address */

static inline void *followed(const relative *field)
{
    return (void *)((uintptr_t)field + (uintptr_t)(intptr_t)*field);
}

/* One for each patchable function, and for each replacement in a patch. */
struct record {
    uint32_t consults_table;
    relative entry;
    union {
        relative body;
        void *forward; /* in a loaded patch: the program's entry, for the patch's own calls */
    };
};

/* A function that a patch replaces. */
struct replacement {
    uintptr_t slot; /* set at the load: added to the table's distance, it finds the original */
    uint32_t index, entry; /* of the program's record, and from the program's start */
    relative record, name;
};

/* Something of the program's that a patch uses, and that the program does not export. */
struct import {
    Elf64_Sym symbol;
    relative name, unused;
};

struct description {
    uint32_t version, replacement_count, import_count;
    relative replacements, imports;
    unsigned char program[ID_SIZE], id[ID_SIZE]; /* the program's build ID, and its own digest */
    uint32_t unused;
    const uintptr_t *table; /* set at the load */
};

/* A patch is never unloaded, since a thread may be inside it, or hold a pointer into it. */
struct occlum_patch {
    struct occlum_patch *above;
    unsigned char id[ID_SIZE];
    bool is_ready; /* its constructors have run */
    bool is_applied;
    const char *file;  /* its name, while it is applied from the operator's folder */
    size_t first_slot; /* among those that follow the program's own */
    size_t count;
    struct {
        size_t index;
        void *body;
    } functions[];
};

/* ---- table.c: all need the lock. For want of memory they fail, and change nothing. --------- */

hidden struct record *__patch_record(size_t index); /* or NULL */
hidden struct occlum_patch *__patch_lowest(void);

/* A patch is added before any of its code runs, and is dropped only if none has. */
hidden struct occlum_patch *__patch_add(struct description *description);
hidden void __patch_drop(struct occlum_patch *patch);

/* Applies `in` and reverts `out` by one store. Either may be NULL. */
hidden bool __patch_switch(struct occlum_patch *in, struct occlum_patch *out);

/* ---- apply.c --------------------------------------------------------------------------------- */

/*
 * These take the dynamic linker's two locks, so there is no order to get wrong. A fork waits for
 * the second, which __patch_load alone lets go.
 */
hidden int __patch_lock(void);
hidden void __patch_unlock(int cancellation);

/* Gives a patch that may be applied already, or NULL with the cause in dlerror. */
hidden struct occlum_patch *__patch_load(const char *path, const char *name, bool *is_foreign);

/* ---- folder.c -------------------------------------------------------------------------------- */

hidden void __patch_watch(void);

/* ---- status.c -------------------------------------------------------------------------------- */

enum { REPORT_SIZE = 1 << 16 };

/* Call it now and then with nothing new too, since the program may close the descriptor. */
hidden void __patch_report(const char *text, bool is_new);
hidden void __patch_report_after_fork(void);

#endif
