/* Ordinary memory, randomness and messages, none of which may depend on a store or on a lock. */
#include "store.h"

#include <stdarg.h>

#include "ksigaction.h"

enum { SCRATCH_SIZE = 256 << 10, SCRATCH_ALIGNMENT = 16 };

struct piece {
    struct piece *next;
    size_t size;
};

void *store_allocate(size_t size)
{
    long start =
        __syscall(SYS_mmap, 0, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON, -1, 0);
    return start < 0 ? NULL : (void *)start;
}

void *__store_enlarge(void *pages, size_t old_size, size_t size)
{
    long start = old_size ? __syscall(SYS_mremap, pages, old_size, size, MREMAP_MAYMOVE) : 0;
    return start < 0 ? NULL : start ? (void *)start : store_allocate(size);
}

bool __store_cpu_has(unsigned features)
{
    unsigned a = 1, c = 0, d;
    __asm__("cpuid" : "+a"(a), "+c"(c), "=d"(d) : : "ebx");
    if ((c & features) != features)
        return false;
    __asm__("xgetbv" : "=a"(a), "=d"(d) : "c"(0));
    return (a & 6) == 6; /* the system saves the registers */
}

void store_random(void *to, size_t size)
{
    for (size_t done = 0; done < size;) {
        long count = __syscall(SYS_getrandom, (char *)to + done, size - done, 0);
        if (count < 0 && count != -EINTR)
            store_fail(SIGABRT, "no random numbers are to be had");
        done += count < 0 ? 0 : (size_t)count;
    }
}

void store_say(const char *first, ...)
{
    char line[512] = "memory store: ";
    size_t size = strlen(line);
    va_list rest;
    va_start(rest, first);
    for (const char *part = first; part; part = va_arg(rest, const char *))
        for (; *part && size < sizeof line - 1; part++)
            line[size++] = (unsigned char)*part < ' ' || *part == 127 ? '?' : *part;
    va_end(rest);
    line[size++] = '\n';
    __syscall(SYS_write, 2, line, size);
}

/* No handler runs, since the access cannot be resumed. */
_Noreturn void __store_die(int signal_number)
{
    uint64_t only = UINT64_C(1) << (signal_number - 1);
    __syscall(SYS_rt_sigaction, signal_number, &(struct k_sigaction){0}, 0, sizeof only);
    __syscall(SYS_rt_sigprocmask, SIG_UNBLOCK, &only, 0, sizeof only);
    __syscall(SYS_tkill, __syscall(SYS_gettid), signal_number);
    for (;;)
        __syscall(SYS_exit_group, 127);
}

/* It belongs to the thread, so a call that is cancelled or left by longjmp loses none. */
void *store_scratch(size_t size)
{
    struct scratch *own = &store_self.scratch;
    if (size >> 32)
        return NULL;
    size = (size + SCRATCH_ALIGNMENT) & -(size_t)SCRATCH_ALIGNMENT;
    if (!own->memory)
        own->memory = store_allocate(SCRATCH_SIZE);
    if (own->memory && size <= SCRATCH_SIZE - own->used)
        return own->memory + (own->used += size) - size;
    struct piece *piece = store_allocate(size += sizeof *piece);
    if (!piece)
        return NULL;
    *piece = (struct piece){own->pieces, size};
    own->pieces = piece;
    return piece + 1;
}

/* SIZE_MAX gives back all that the thread has. */
void __store_release_scratch(size_t used, struct piece *pieces)
{
    struct scratch *own = &store_self.scratch;
    while (own->pieces != pieces) {
        struct piece *piece = own->pieces;
        own->pieces = piece->next;
        __syscall(SYS_munmap, piece, piece->size);
    }
    own->used = used;
    if (used == SIZE_MAX) {
        if (own->memory)
            __syscall(SYS_munmap, own->memory, SCRATCH_SIZE);
        *own = (struct scratch){0};
    }
}
