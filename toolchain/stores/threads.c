/*
 * What keeps a page in its frame while an instruction uses it.
 *
 * A thread states an address as its hazard, and then reads the table. An eviction clears the
 * table's word, passes a barrier, and then reads every hazard. A signal's handler keeps the one
 * below it.
 */
#include "store.h"

#include <sys/membarrier.h>

__thread struct store_thread store_self;
volatile int __store_lock_word;
volatile bool __store_has_handlers;

static struct store_thread *threads;

#define BIT(signal_number) (UINT64_C(1) << ((signal_number)-1))
#define FAULTS (BIT(SIGSEGV) | BIT(SIGBUS) | BIT(SIGFPE) | BIT(SIGILL) | BIT(SIGTRAP))

void __store_wait_for_lock(int owner)
{
    for (int seen; (seen = a_cas(&__store_lock_word, 0, owner | 1));)
        if (seen & 1 || a_cas(&__store_lock_word, seen, seen | 1) == seen)
            __syscall(SYS_futex, &__store_lock_word, FUTEX_WAIT | FUTEX_PRIVATE, seen | 1, 0);
}

void __store_wake(void) { __syscall(SYS_futex, &__store_lock_word, FUTEX_WAKE | FUTEX_PRIVATE, 1); }

static void add_thread(struct store_thread *record, pthread_t thread)
{
    record->thread = thread;
    record->left_home = __occlum_store_limit != LIMIT_HOME && __store_slots[HOME_SLOT];
    record->next = threads;
    threads = record;
}

static void remove_thread(const struct store_thread *record)
{
    for (struct store_thread **link = &threads; *link; link = &(*link)->next)
        if (*link == record) {
            *link = record->next;
            return;
        }
}

void store_enter(void)
{
    struct store_thread *self = &store_self;
    if (self->interrupted_busy)
        store_fail(SIGABRT, "a handler of a fault inside a store cannot use a store");
    if (self->busy) {
        self->busy++;
        return;
    }
    bool has_mask = __store_has_handlers || libc.threaded;
    if (has_mask)
        __syscall(SYS_rt_sigprocmask, SIG_BLOCK, &(uint64_t){~FAULTS}, &self->mask, 8);
    pthread_t thread = __pthread_self();
    self->has_mask = has_mask;
    self->has_lock = store_lock();
    self->busy = 1;
    self->cancel_state = thread->canceldisable;
    thread->canceldisable = PTHREAD_CANCEL_DISABLE;
    if (!self->thread)
        add_thread(self, thread);
    if (!self->depth && __occlum_store_limit != LIMIT_HOME && __store_slots[HOME_SLOT])
        self->left_home = true;
}

void store_leave(void)
{
    struct store_thread *self = &store_self;
    if (--self->busy)
        return;
    __pthread_self()->canceldisable = self->cancel_state;
    store_unlock(self->has_lock);
    if (self->has_mask)
        __syscall(SYS_rt_sigprocmask, SIG_SETMASK, &self->mask, 0, 8);
}

void __store_barrier(void)
{
    if (threads->next && __syscall(SYS_membarrier, MEMBARRIER_CMD_PRIVATE_EXPEDITED, 0))
        store_fail(SIGABRT, "threads need membarrier, which this host lacks");
}

/* A handler's slot is written before the hazard changes, and is not cleared when that comes back.
 */
bool __store_is_hazard(uint64_t page)
{
    for (const struct store_thread *each = threads; each; each = each->next) {
        if (HAZARD(each->thread) - page < PAGE)
            return true;
        for (int level = 0; level < each->deepest; level++)
            if (each->interrupted[level] - page < PAGE)
                return true;
    }
    return false;
}

bool __store_all_left_home(void)
{
    bool all = true;
    store_self.left_home |= !store_self.depth;
    for (struct store_thread *each = threads; each; each = each->next)
        all &= each->left_home |= each->is_quiet;
    return all;
}

hidden void __store_handle(int number, siginfo_t *info, void *context,
                           void (*handler)(int, siginfo_t *, void *))
{
    struct store_thread *self = &store_self;
    pthread_t thread = __pthread_self();
    bool was_quiet = self->is_quiet, was_busy = self->interrupted_busy;
    uint64_t hazard = HAZARD(thread);
    char bounce[LARGEST_ACCESS];
    self->is_quiet = false;
    int level = self->depth++;
    if (level == MOST_LEVELS)
        store_fail(SIGABRT, "signal handlers nest too deeply, or are left other than by longjmp");
    self->interrupted[level] = hazard;
    for (int seen; (seen = self->deepest) <= level;)
        a_cas(&self->deepest, seen, level + 1);
    self->interrupted_busy = self->busy;
    HAZARD(thread) = 0;
    memcpy(bounce, self->bounce, sizeof bounce);
    handler(number, info, context);
    memcpy(self->bounce, bounce, sizeof bounce);
    HAZARD(thread) = hazard;
    self->interrupted_busy = was_busy;
    self->depth = level;
    self->is_quiet = was_quiet;
}

void __store_thread_forked(void)
{
    threads = &store_self;
    threads->next = NULL;
}

void __store_thread_ends(void)
{
    struct store_thread *self = &store_self;
    store_enter();
    remove_thread(self);
    store_leave();
    __store_release_scratch(SIZE_MAX, NULL);
    if (self->given_stack.ss_sp)
        __syscall(SYS_munmap, self->signal_stack.ss_sp, self->signal_stack.ss_size);
}

int __real___clone_apart(int (*)(void *), void *, int, void *, pid_t *, void *, void *, void *);
void __real___unmapself(void *, size_t);
void __real___reset_tls(void);
int __real_pthread_attr_setstack(pthread_attr_t *, void *, size_t);

int __wrap___clone_apart(int (*function)(void *), void *stack, int flags, void *argument,
                         pid_t *tid, void *thread, void *cleared, void *control)
{
    uintptr_t distance = (uintptr_t)&store_self - (uintptr_t)__pthread_self();
    struct store_thread *record = (void *)((uintptr_t)thread + distance);
    __syscall(SYS_membarrier, MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED, 0);
    store_enter();
    add_thread(record, thread);
    store_leave();
    int result =
        __real___clone_apart(function, stack, flags, argument, tid, thread, cleared, control);
    if (result < 0) {
        store_enter();
        remove_thread(record);
        store_leave();
    }
    return result;
}

void __wrap___unmapself(void *start, size_t size)
{
    __store_thread_ends();
    __real___unmapself(start, size);
}

/* A timer's thread does this after each notice. */
void __wrap___reset_tls(void)
{
    store_enter();
    struct store_thread kept = store_self;
    __real___reset_tls();
    store_self = kept;
    store_leave();
}

int __wrap___clone(void)
{
    store_say("clone is not supported; use pthread_create, fork or posix_spawn", NULL);
    return -ENOSYS;
}

int __wrap_pthread_attr_setstack(pthread_attr_t *attributes, void *stack, size_t size)
{
    if (!is_tagged((uintptr_t)stack))
        return __real_pthread_attr_setstack(attributes, stack, size);
    store_say("pthread_attr_setstack: a stack cannot be in a store; take it from mmap", NULL);
    return EINVAL;
}
