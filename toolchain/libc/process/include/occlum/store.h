/* Memory stores: memory that code serves. Include <occlum.h>, and link with occlum-cc --store. */
#ifndef _OCCLUM_STORE_H
#define _OCCLUM_STORE_H

#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

#ifdef __cplusplus
extern "C" {
#endif

#define OCCLUM_STORE_PAGE 4096

typedef struct occlum_store occlum_store;

/*
 * What a store of your own does. Its bytes are zero until they are written. `read` and `write`
 * return 0, or an errno value, which ends the program with a message. A cached store is asked for
 * whole pages, and a direct one for just the bytes of each access. The calls come one at a time.
 */
struct occlum_store_type {
    const char *name;
    int (*read)(void *state, uint64_t offset, void *to, size_t size);
    int (*write)(void *state, uint64_t offset, const void *from, size_t size);
    /* Optional: makes these whole pages zero. Without it, zeros are written. */
    void (*discard)(void *state, uint64_t offset, uint64_t size);
    /* Optional: runs on both sides of a fork, for state that fork does not copy. */
    void (*forked)(void *state, int in_child);
};

/* Each of these returns NULL and sets errno if it fails. A store lasts as long as the program. */

/* A store of `size` bytes. It is direct if `cache`, in bytes too, is 0. */
occlum_store *occlum_store_new(const struct occlum_store_type *type, void *state, uint64_t size,
                               size_t cache);

/* Encrypted, authenticated pages: in the store `below`, or in a file if that is NULL. */
occlum_store *occlum_store_paging(size_t cache, occlum_store *below);

/* Path ORAM, with its tree in the store `below`, or in ordinary memory if that is NULL. */
occlum_store *occlum_store_oram(uint64_t size, occlum_store *below);

/* Zeroed memory in the store, for free and realloc as usual. */
void *occlum_store_alloc(occlum_store *store, size_t size);

/* The store that an address is in, or NULL. */
#if __GNUC__ >= 11
__attribute__((__access__(__none__, 1)))
#endif
occlum_store *occlum_store_of(const void *address);

/* As mmap of a regular file, through the store for files. It fails with MAP_FAILED. */
void *occlum_store_mmap(size_t size, int protection, int flags, int fd, off_t offset);

#ifdef __cplusplus
}
#endif

#endif
