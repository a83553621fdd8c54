/* musl's pthread_create, with a control stack for a thread whose stack the program supplies.
 *
 * A stack owns the part of the control area at its own offsets. One that the program supplies may
 * be an array inside another stack, whose part that is. So its thread takes the part of a range
 * that is reserved in the window. The range starts the thread's mapping, which musl gives back. */
#define _GNU_SOURCE
#include <string.h>
#include <sys/mman.h>

#include "lock.h"
#include "pthread_impl.h"
#include "stdio_impl.h"

hidden int __clone_apart(int (*)(void *), void *, int, void *, pid_t *, void *, volatile void *,
                         void *);

static size_t reserved_size(const pthread_attr_t *given)
{
    return given->_a_stackaddr ? (given->_a_stacksize + 2 * PAGE_SIZE - 1) & -PAGE_SIZE : 0;
}

/* Maps `size` bytes, above the reserved range if there is to be one. */
static void *map_above_reserved(const pthread_attr_t *given, size_t size, int protection)
{
    size_t reserved = reserved_size(given);
    int flags = MAP_PRIVATE | MAP_ANON;
    if (!reserved)
        return __mmap(0, size, protection, flags, -1, 0);
    unsigned char *start = __mmap(0, reserved + size, PROT_NONE, flags, -1, 0);
    if (start == MAP_FAILED)
        return start;
    if (size && __mprotect(start + reserved, size, protection)) {
        __munmap(start, reserved + size);
        return MAP_FAILED;
    }
    return start + reserved;
}

static int start_thread(const pthread_attr_t *given, int (*function)(void *), void *stack,
                        int flags, void *argument, pid_t *tid, struct pthread *thread,
                        volatile void *cleared)
{
    size_t reserved = reserved_size(given);
    unsigned char *top = 0;
    if (reserved) {
        if (!thread->map_base)
            thread->map_size = 0;
        top = thread->map_base ? thread->map_base : map_above_reserved(given, 0, PROT_NONE);
        if (top == MAP_FAILED)
            return -EAGAIN;
        thread->map_base = top - reserved;
        thread->map_size += reserved;
    }
    int result = __clone_apart(function, stack, flags, argument, tid, thread, cleared, top);
    if (result < 0 && reserved)
        __munmap(top - reserved, reserved);
    return result;
}

/* `attr` is a variable of musl's function. */
#define __mmap(start, size, protection, ...) map_above_reserved(&attr, size, protection)
#define __clone(...) start_thread(&attr, __VA_ARGS__)
#include <../thread/pthread_create.c>
