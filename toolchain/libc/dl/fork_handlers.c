/* pthread_atfork. Unlike musl's, this forgets the handlers of a module that is unloaded. */
#include "dl.h"

enum { PREPARE, PARENT, CHILD, KINDS };

struct handlers {
    struct handlers *older, *newer;
    void (*functions[KINDS])(void);
    bool is_prepared, is_dropped;
};

/* Held all through a fork, so that no other thread unloads a handler that is running. */
static struct lock lock;
static struct handlers ends = {.older = &ends, .newer = &ends};

weak int pthread_atfork(void (*prepare)(void), void (*parent)(void), void (*child)(void))
{
    struct handlers *added = malloc(sizeof *added);
    if (!added)
        return ENOMEM;
    __dl_lock(&lock);
    *added = (struct handlers){ends.older, &ends, {prepare, parent, child}, false, false};
    added->older->newer = added->newer->older = added;
    __dl_unlock(&lock);
    return 0;
}

/* A handler may itself close a module. Its fork is then walking the list, and sweeps it later. */
static void sweep_and_unlock(void)
{
    for (struct handlers *each = ends.newer, *next; !lock.depth && each != &ends; each = next) {
        next = each->newer;
        if (each->is_dropped) {
            (each->older->newer = next)->older = each->older;
            free(each);
        }
    }
    __dl_unlock(&lock);
}

void __dl_drop_fork_handlers(const struct module *module)
{
    __dl_lock(&lock);
    for (struct handlers *each = ends.newer; each != &ends; each = each->newer)
        for (int kind = 0; kind < KINDS; kind++)
            each->is_dropped |= holds(module, (uintptr_t)each->functions[kind]);
    sweep_and_unlock();
}

static void run(const struct handlers *handlers, int kind)
{
    if (handlers->is_prepared && !handlers->is_dropped && handlers->functions[kind])
        handlers->functions[kind]();
}

/* fork calls this with -1 before, and after with 1 in the child. */
void __fork_handler(int who)
{
    if (who < 0) {
        __dl_lock(&lock);
        for (struct handlers *each = ends.older; each != &ends; each = each->older) {
            each->is_prepared = true;
            run(each, PREPARE);
        }
        return;
    }
    if (who)
        lock.waiters = 0;
    for (struct handlers *each = ends.newer; each != &ends; each = each->newer)
        run(each, who ? CHILD : PARENT);
    sweep_and_unlock();
}
