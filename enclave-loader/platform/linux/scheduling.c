/* Affinity, barriers and robust futexes. */
#include "platform/scheduling.h"
#include "platform/linux/linux.h"

#include <limits.h>
#include <linux/futex.h>
#include <linux/membarrier.h>
#include <string.h>

/* No CPU is the host's first thread, so its set is never one that a domain chose. */
int platform_processors(struct processors *set)
{
    *set = (struct processors){0};
    return (int)host(syscall(SYS_sched_getaffinity, getpid(), sizeof *set, set));
}

int platform_pin(const struct cpu *cpu, const struct processors *set)
{
    static _Atomic bool ever_pinned;
    struct processors all = {0};
    if (memcmp(set, &all, sizeof all))
        ever_pinned = true;
    else if (ever_pinned && platform_processors(&all) > 0)
        set = &all;
    else
        return 0;
    return (int)host(syscall(SYS_sched_setaffinity, cpu_host_id(cpu), sizeof *set, set));
}

int platform_barrier(void)
{
    syscall(SYS_membarrier, MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED, 0, 0);
    return (int)host(syscall(SYS_membarrier, MEMBARRIER_CMD_PRIVATE_EXPEDITED, 0, 0));
}

/* The kernel makes the store, since the page may be unmapped or read-only. */
void platform_futex_abandon(void *word)
{
    const unsigned set_one_bit = FUTEX_OP_SET | FUTEX_OP_OPARG_SHIFT;
    syscall(SYS_futex, word, FUTEX_WAKE_OP, INT_MAX, 0L, word,
            FUTEX_OP(set_one_bit, __builtin_ctz(FUTEX_OWNER_DIED), FUTEX_OP_CMP_EQ, 0));
}
