/* dlclose: destructs and unloads each module that nothing keeps, those of a cycle too. */
#include "dl.h"

static bool is_collecting, is_exiting;
static struct module *destructing; /* in a fork, perhaps by a thread that is not there */

static void mark(struct module *module)
{
    if (module->is_marked)
        return;
    module->is_marked = true;
    EACH_IN (module->needed, each)
        mark(each);
    EACH_IN (module->used, each)
        mark(each);
}

/* Once the program has begun to exit, nothing is unloaded. */
static void mark_kept(void)
{
    EACH_MODULE (each)
        each->is_marked = is_exiting;
    EACH_MODULE (each)
        if (each == &__dl_program || each->opens || each->tables.stays || each->thread_destructors)
            mark(each);
}

static struct module *last_constructed(bool even_if_kept)
{
    struct module *last = NULL;
    EACH_MODULE (each)
        if (each->stage == CONSTRUCTED && (even_if_kept || !each->is_marked) &&
            (!last || each->turn > last->turn))
            last = each;
    return last;
}

/* Releases the lock meanwhile. Of one that was begun before, only the handlers are left to do. */
static void destruct(struct module *module)
{
    const bool was_begun = module->stage == DESTRUCTED;
    module->stage = DESTRUCTED;
    destructing = module;
    __dl_unlock(&__dl_state);
    for (size_t i = was_begun ? 0 : module->tables.destructors.count; i--;)
        module->tables.destructors.at[i]();
    if (!was_begun && module->tables.fini)
        module->tables.fini();
    __dl_run_exit_handlers(module);
    __dl_drop_fork_handlers(module);
    __dl_lock(&__dl_state);
    destructing = NULL;
}

/* A destructor may open and close modules, so what is kept is worked out again after each. */
static void collect(void)
{
    is_collecting = true;
    if (destructing && !is_exiting)
        destruct(destructing);
    for (struct module *next; mark_kept(), next = last_constructed(false);)
        destruct(next);
    for (struct module *each = &__dl_program, *next; each; each = next) {
        next = next_of(each);
        if (!each->is_marked)
            __dl_remove(each);
    }
    is_collecting = false;
}

weak int dlclose(void *handle)
{
    struct module *module = handle;
    if (module == &__dl_program)
        return 0;
    const int cancellation = __dl_begin_change();
    __dl_lock(&__dl_state);
    const bool is_open =
        __dl_is_handle(handle) && (module->opens || FAIL("%s: it is not open", name_of(module)));
    if (is_open && !--module->opens && !is_collecting)
        collect();
    __dl_unlock(&__dl_state);
    __dl_end_change(cancellation);
    return is_open ? 0 : -1;
}

void __dl_destruct_all(void)
{
    __dl_lock(&__dl_state);
    is_exiting = true;
    for (struct module *next; (next = last_constructed(true));)
        destruct(next);
    __dl_unlock(&__dl_state);
}

/* The thread that was closing is not in the child. The next dlclose finishes its work. */
void __dl_close_forked(void) { is_collecting = false; }
