/* atexit and at_quick_exit. Unlike musl's, these can give up the handlers of one module. */
#include "dl.h"

struct handler {
    struct handler *next;
    void (*function)(void *);
    void *argument;
    uintptr_t owner; /* an address in the module that it goes with */
};

static struct handler *at_exit, *at_quick; /* the latest first */

static int add(struct handler **list, void (*function)(void *), void *argument, uintptr_t owner)
{
    struct handler *handler = malloc(sizeof *handler);
    if (!handler)
        return -1;
    __dl_lock(&__dl_state);
    *handler = (struct handler){*list, function, argument, owner};
    *list = handler;
    __dl_unlock(&__dl_state);
    return 0;
}

static bool belongs(const struct handler *handler, const struct module *module)
{
    return !module || holds(module, handler->owner) || holds(module, (uintptr_t)handler->function);
}

/* Takes the handlers of a module, or all if it is NULL. One that runs may add another. */
static void take(struct handler **list, const struct module *module, bool runs)
{
    for (;;) {
        __dl_lock(&__dl_state);
        struct handler **link = list;
        while (*link && !belongs(*link, module))
            link = &(*link)->next;
        struct handler *handler = *link;
        if (handler)
            *link = handler->next;
        __dl_unlock(&__dl_state);
        if (!handler)
            return;
        if (runs)
            handler->function(handler->argument);
        free(handler);
    }
}

static void call(void *function) { ((void (*)(void))function)(); }

weak int __cxa_atexit(void (*function)(void *), void *argument, void *owner)
{
    return add(&at_exit, function, argument, (uintptr_t)owner);
}

weak int atexit(void (*function)(void))
{
    return add(&at_exit, call, (void *)function, (uintptr_t)function);
}

weak int at_quick_exit(void (*function)(void))
{
    return add(&at_quick, call, (void *)function, (uintptr_t)function);
}

void __dl_run_exit_handlers(const struct module *module)
{
    take(&at_exit, module, true);
    take(&at_quick, module, false);
}

weak void __cxa_finalize(void *owner)
{
    __dl_lock(&__dl_state);
    const struct module *module = __dl_at((uintptr_t)owner);
    __dl_unlock(&__dl_state);
    if (module || !owner)
        take(&at_exit, module, true);
}

void __funcs_on_exit(void)
{
    __dl_run_thread_destructors();
    take(&at_exit, NULL, true);
}

void __funcs_on_quick_exit(void) { take(&at_quick, NULL, true); }
