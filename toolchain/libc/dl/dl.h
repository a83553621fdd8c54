/*
 * The dynamic linker. Only a host links it: a program that calls dlopen or names a module.
 *
 * The loader checks a module's signature and places it. All else is done here, inside the sandbox,
 * and nothing trusts it. libc is part of the program, so these files take the place of a few of its
 * members, and fill the hooks that musl leaves for its own dynamic linker.
 */
#ifndef DL_H
#define DL_H

#define _GNU_SOURCE
#include <dlfcn.h>
#include <link.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "dynlink.h"
#include "guest.h"
#include "pthread_impl.h"

/* A program may replace malloc with one that calls dlsym. */
#define malloc __libc_malloc
#define calloc __libc_calloc
#define realloc __libc_realloc
#define free __libc_free

#define FAIL(...) (__dl_seterr(__VA_ARGS__), false)
#define CALLER ((uintptr_t)__builtin_return_address(0))
#define EACH_MODULE(name) for (struct module *name = &__dl_program; name; name = next_of(name))
#define EACH_IN(set, name)                      \
    for (struct module *name, **at_ = (set).at; \
         at_ != (set).at + (set).count && (name = *at_); at_++)

/* In the order in which they were added, and each once. */
struct set {
    struct module **at;
    size_t count;
};

struct relocations {
    const Elf64_Rela *at;
    size_t count;
};

struct functions {
    void (**at)(void);
    size_t count;
};

/* What the dynamic section says. */
struct tables {
    const char *strings, *soname, *rpath, *runpath;
    size_t strings_size;
    const Elf64_Sym *symbols;
    size_t symbol_count;
    const uint32_t *hash; /* GNU's */
    const Elf64_Half *versions;
    const Elf64_Verdef *versions_defined;
    const Elf64_Verneed *versions_needed;
    struct relocations data, calls;
    struct functions constructors, destructors;
    void (*init)(void), (*fini)(void);
    bool binds_now, stays, is_program;
};

struct tls {
    const char *image;
    size_t image_size, size, align;
    size_t offset; /* of its block, below the thread pointer; 0 if it has none */
};

enum stage { LOADED, CONSTRUCTED, DESTRUCTED }; /* each from when its functions begin to run */

struct module {
    struct link_map map; /* first, since a handle is the address of both */
    uintptr_t start, end;
    const Elf64_Phdr *headers;
    size_t header_count;
    struct tables tables;
    struct tls tls;

    char *sought, *origin; /* the name by which it was found (a guest has none), and its folder */
    struct stat file;
    struct dl_guest *guest; /* while it is being linked */
    struct module *parent; /* which asked for it, and whose RPATH it inherits */
    struct module *root;   /* which dlopen was given, and in whose closure it looks for symbols */
    struct set needed;     /* by DT_NEEDED */
    struct set closure;    /* itself and all that it needs, breadth first; made on demand */
    struct set used;       /* all whose symbols it was given */

    size_t serial, turn;       /* rise with each load, and with each construction */
    size_t opens;              /* handles that are not yet closed */
    size_t thread_destructors; /* that have yet to run */
    size_t visitors;           /* calls of dl_iterate_phdr that are showing it */
    enum stage stage;
    bool has_unbound_calls, is_marked, is_removed;
};

struct definition {
    struct module *module;
    const Elf64_Sym *symbol;
};

struct query {
    const char *name, *version;
    uint32_t hash;
};

/* The program heads the list of modules. */
extern hidden struct module __dl_program;
extern hidden struct set __dl_global;

static inline struct module *next_of(const struct module *module)
{
    return (struct module *)module->map.l_next;
}

static inline const char *name_of(const struct module *module)
{
    return module == &__dl_program ? __progname_full : module->map.l_name;
}

/* The tables of versions are lists, in which an entry gives the distance to another, or 0. */
static inline const void *linked(const void *entry, uint32_t distance)
{
    return distance ? (const char *)entry + distance : NULL;
}

static inline bool holds(const struct module *module, uintptr_t address)
{
    return address >= module->start && address < module->end;
}

static inline char *tls_block(const struct module *module)
{
    return module->tls.offset ? (char *)__pthread_self() - module->tls.offset : NULL;
}

static inline uintptr_t round_up(uintptr_t value, size_t align)
{
    return (value + align - 1) & -align;
}

/*
 * lock.c. A thread may take a lock that it holds.
 *
 * One thread at a time opens or closes, between __dl_begin_change and __dl_end_change, and there
 * runs constructors and destructors. __dl_state comes second, guards all that is in these files,
 * and is never held while the program's code runs. So fork, dlsym and the unwinder wait for no
 * constructor.
 */
struct lock {
    volatile int owner, waiters;
    unsigned depth;
};
extern hidden struct lock __dl_state;
hidden void __dl_lock(struct lock *);
hidden void __dl_unlock(struct lock *);
hidden int __dl_begin_change(void);
hidden void __dl_end_change(int);

/* The rest need __dl_state, unless they say otherwise. One that fails has set dlerror's text. */

/* module.c */
hidden bool __dl_add(struct set *, struct module *);
hidden void __dl_drop(struct set *, const struct module *);
hidden bool __dl_has(const struct set *, const struct module *);
hidden const struct set *__dl_closure(struct module *);
hidden struct module *__dl_at(uintptr_t address);
hidden bool __dl_is_handle(const void *);
hidden char *__dl_join(const char *first, size_t length, const char *rest);
hidden struct module *__dl_load(int fd, const char *path);
hidden void __dl_remove(struct module *);
hidden void __dl_leave(struct module *);
hidden size_t __dl_loads(void);
hidden size_t __dl_removals(void);

/* tables.c */
hidden bool __dl_read_tables(struct module *);
hidden bool __dl_is_mapped(const struct module *, uint64_t offset, uint64_t size, unsigned flags);

/* search.c */
hidden bool __dl_search_start(void);
hidden const char *__dl_origin(struct module *);
hidden struct module *__dl_find(const char *name, struct module *asker, bool may_load);

/* symbols.c */
hidden struct query __dl_query(const char *name);
hidden const char *__dl_version(const struct module *, size_t symbol);
hidden const Elf64_Sym *__dl_defined_in(const struct module *, const struct query *);
hidden struct definition __dl_first(const struct set *, const struct module *after,
                                    const struct query *, const struct module *asker);
hidden struct definition __dl_resolve(struct module *asker, const struct query *);
hidden uintptr_t __dl_address(struct definition);

/* relocate.c */
hidden bool __dl_relocate(struct module *, bool is_lazy);
hidden void __dl_bind_calls(void);

/* tls.c */
hidden bool __dl_tls_place(struct module *); /* the program first, once its modules are loaded */
hidden bool __dl_tls_start(void);            /* with no lock held */
hidden void __dl_tls_fill(const struct module *);

/* open.c and close.c */
hidden bool __dl_link(struct module *root, struct module *first_new, int mode);
hidden void __dl_construct(struct module *); /* within a change, but without the lock */
hidden void __dl_destruct_all(void);         /* takes the lock */
hidden void __dl_close_forked(void);

/* exit_handlers.c, fork_handlers.c and threads.c. Each takes the lock that it needs. */
hidden void __dl_run_exit_handlers(const struct module *);
hidden void __dl_drop_fork_handlers(const struct module *);
hidden void __dl_run_thread_destructors(void);

#endif
