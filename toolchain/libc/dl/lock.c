/* The dynamic linker's locks, and what a fork does with them. */
#include "dl.h"

#include "fork_impl.h"

struct lock __dl_state;
static struct lock changes;

/* Unlike its ID, a thread keeps this in a fork. The window is 4 GiB, so no other has the same. */
static int this_thread(void) { return (int)(uintptr_t)__pthread_self(); }

void __dl_lock(struct lock *lock)
{
    const int me = this_thread();
    int owner;
    while ((owner = a_cas(&lock->owner, 0, me)) && owner != me)
        __wait(&lock->owner, &lock->waiters, owner, 1);
    if (owner)
        lock->depth++;
}

void __dl_unlock(struct lock *lock)
{
    if (lock->depth) {
        lock->depth--;
        return;
    }
    a_store(&lock->owner, 0);
    if (lock->waiters)
        __wake(&lock->owner, 1, 1);
}

int __dl_begin_change(void)
{
    int cancellation;
    __pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancellation);
    __dl_lock(&changes);
    return cancellation;
}

void __dl_end_change(int cancellation)
{
    __dl_unlock(&changes);
    __pthread_setcancelstate(cancellation, NULL);
}

/* fork calls this if there are other threads: with -1 before, and after with 1 in the child. */
void __ldso_atfork(int who)
{
    if (who < 0) {
        __dl_lock(&__dl_state);
        return;
    }
    if (who) {
        __dl_state.waiters = changes.waiters = 0;
        if (changes.owner != this_thread()) {
            changes = (struct lock){0};
            __dl_close_forked();
        }
    }
    __dl_unlock(&__dl_state);
}
