/* What gcc leaves to libatomic: objects of 16 bytes, and objects of any other size. */
#include <fenv.h>
#include <sched.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

typedef unsigned __int128 u128;

/* gcc has builtins of these names, so each is defined under another. */
#define HELPER(type, name, ...)                                                                   \
    __attribute__((__weak__)) type helper_##name(__VA_ARGS__) __asm__("__atomic_" #name);         \
    type helper_##name(__VA_ARGS__)

__attribute__((target("cx16"))) static u128 swap_if(u128 *object, u128 expected, u128 value)
{
    return __sync_val_compare_and_swap(object, expected, value);
}

HELPER(u128, load_16, u128 *object, int order) { return swap_if(object, 0, 0); }

HELPER(bool, compare_exchange_16, u128 *object, u128 *expected, u128 value, int success, int failure)
{
    u128 wanted = *expected, found = swap_if(object, wanted, value);
    if (found != wanted)
        *expected = found;
    return found == wanted;
}

#define UPDATE(name, value, result)                                                               \
    HELPER(u128, name, u128 *object, u128 operand, int order)                                     \
    {                                                                                             \
        u128 old = *object;                                                                       \
        while (!helper_compare_exchange_16(object, &old, value, order, order)) {                  \
        }                                                                                         \
        return result;                                                                            \
    }
#define OPERATION(name, value)                                                                    \
    UPDATE(fetch_##name##_16, value, old) UPDATE(name##_fetch_16, value, value)

UPDATE(exchange_16, operand, old)
UPDATE(store_16, operand, old)
OPERATION(add, old + operand)
OPERATION(sub, old - operand)
OPERATION(and, old & operand)
OPERATION(or, old | operand)
OPERATION(xor, old ^ operand)
OPERATION(nand, ~(old & operand))

static bool busy; /* one lock for every object of another size */

static void lock(void)
{
    while (__atomic_test_and_set(&busy, __ATOMIC_SEQ_CST))
        sched_yield();
}

static void unlock(void) { __atomic_clear(&busy, __ATOMIC_SEQ_CST); }

HELPER(void, load, size_t size, void *object, void *result, int order)
{
    lock();
    memcpy(result, object, size);
    unlock();
}

HELPER(void, store, size_t size, void *object, void *value, int order)
{
    helper_load(size, value, object, order);
}

HELPER(void, exchange, size_t size, char *object, char *value, char *result, int order)
{
    lock();
    for (size_t i = 0; i < size; i++) { /* value and result may be one */
        char old = object[i];
        object[i] = value[i];
        result[i] = old;
    }
    unlock();
}

HELPER(bool, compare_exchange, size_t size, void *object, void *expected, void *value, int success,
       int failure)
{
    lock();
    bool same = !memcmp(object, expected, size);
    memcpy(same ? object : expected, same ? value : object, size);
    unlock();
    return same;
}

HELPER(bool, is_lock_free, size_t size, void *object)
{
    return size <= 8 && !(size & (size - 1)) && !((uintptr_t)object & (size - 1));
}

HELPER(void, feraiseexcept, int exceptions) { feraiseexcept(exceptions); }
