/* The vault: memory that only the accessors below can reach. Include <occlum.h>. */
#ifndef _OCCLUM_VAULT_H
#define _OCCLUM_VAULT_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/*
 * Returns a block of zeros, in whole pages, or NULL and sets errno. Any plain use of the pointer
 * faults. With `need_ro` the block also has a read-only alias, for data that must be true but is
 * not secret. That lies *offset bytes from the pointer. `offset` may be NULL.
 */
void *sa_alloc(size_t length, int need_ro, long *offset);

/* Wipes and frees a whole block, with its alias. Returns 1, or 0 and sets errno. */
int sa_free(void *block, size_t length);

/* Always inlined, so that a program has no one function that reaches the vault for any caller. */
#define __SA_INLINE static __inline__ __attribute__((__always_inline__, __unused__))
#define __SA_GUARD "mov %k0,%k0; add %%gs:0x10010,%0; "

/* sa_load8, 16, 32 and 64, and sa_store8, 16, 32 and 64. Any alignment will do. */
#define __SA_WORD(bits)                                                                            \
    __SA_INLINE uint##bits##_t sa_load##bits(const void *__from)                                   \
    {                                                                                              \
        uint##bits##_t __word;                                                                     \
        __asm__ __volatile__(__SA_GUARD "mov (%0),%1"                                              \
                             : "+r"(__from), "=r"(__word) : : "cc", "memory");                     \
        return __word;                                                                             \
    }                                                                                              \
    __SA_INLINE void sa_store##bits(void *__to, uint##bits##_t __word)                             \
    {                                                                                              \
        __asm__ __volatile__(__SA_GUARD "mov %1,(%0)"                                              \
                             : "+&r"(__to) : "r"(__word) : "cc", "memory");                        \
    }
__SA_WORD(8)
__SA_WORD(16)
__SA_WORD(32)
__SA_WORD(64)

/* Copies from the vault to ordinary memory. */
__SA_INLINE void sa_read(void *__to, const void *__from, size_t __size)
{
    size_t __at = 0;
    for (; __size - __at >= 8; __at += 8) {
        uint64_t __word = sa_load64((const char *)__from + __at);
        __builtin_memcpy((char *)__to + __at, &__word, 8);
    }
    for (; __at < __size; __at++)
        ((unsigned char *)__to)[__at] = sa_load8((const char *)__from + __at);
}

/* Copies from ordinary memory to the vault. */
__SA_INLINE void sa_write(void *__to, const void *__from, size_t __size)
{
    size_t __at = 0;
    for (; __size - __at >= 8; __at += 8) {
        uint64_t __word;
        __builtin_memcpy(&__word, (const char *)__from + __at, 8);
        sa_store64((char *)__to + __at, __word);
    }
    for (; __at < __size; __at++)
        sa_store8((char *)__to + __at, ((const unsigned char *)__from)[__at]);
}

#ifdef __cplusplus
}
#endif
#endif
