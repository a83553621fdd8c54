#include "process/robust.h"
#include "platform/scheduling.h"

#include <linux/futex.h>

/* The low bit of a link marks a priority-inheriting mutex. */
static uint64_t entry_of(uint64_t link)
{
    return link & ~UINT64_C(1);
}

static void release(const struct thread *thread, uint64_t address, bool was_changing)
{
    uint32_t value;
    void *word = domain_buffer(thread->domain, address, sizeof value);
    if (!word || address % sizeof value || !platform_copy(&value, word, sizeof value))
        return;
    if ((value & FUTEX_TID_MASK) == (uint32_t)thread->tid)
        platform_futex_abandon(word);
    else if (was_changing) /* it may have died between unlocking and waking */
        platform_futex_wake((struct futex){word, true}, 1, FUTEX_ANY);
}

void robust_release(struct thread *thread)
{
    struct robust_head head;
    const uint64_t list = thread->robust_list;
    thread->robust_list = 0;
    if (!list || domain_read(thread->domain, &head, list, sizeof head))
        return;
    uint64_t entry = entry_of(head.first), next;
    for (int i = 0; i < ROBUST_LIST_LIMIT && entry != list; i++, entry = entry_of(next)) {
        if (domain_read(thread->domain, &next, entry, sizeof next))
            break;
        if (entry != entry_of(head.pending))
            release(thread, entry + (uint64_t)head.word_offset, false);
    }
    if (head.pending)
        release(thread, entry_of(head.pending) + (uint64_t)head.word_offset, true);
}
