/* Robust futexes: the list, in a thread's own memory, of the mutexes that it holds. */
#ifndef PROCESS_ROBUST_H
#define PROCESS_ROBUST_H

#include "process/thread.h"

/* As Linux's struct robust_list_head. */
struct robust_head {
    uint64_t first;
    int64_t word_offset;
    uint64_t pending;
};

/* Marks each as having lost its owner, and wakes its waiters. For a thread that leaves a domain. */
void robust_release(struct thread *thread);

#endif
