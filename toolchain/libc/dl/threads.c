/* The end of a thread: its thread_local destructors run before those of its keys, as with glibc. */
#include "dl.h"

hidden void __dl_run_key_destructors(void);
#define __pthread_tsd_run_dtors __dl_run_key_destructors
#include <../thread/pthread_key_create.c>
#undef __pthread_tsd_run_dtors

struct destructor {
    struct destructor *next;
    void (*function)(void *);
    void *object;
    struct module *module; /* which stays loaded until this has run */
};

static __thread struct destructor *destructors;

int __cxa_thread_atexit_impl(void (*function)(void *), void *object, void *owner)
{
    struct destructor *added = malloc(sizeof *added);
    if (!added)
        return -1;
    __dl_lock(&__dl_state);
    struct module *module = __dl_at((uintptr_t)owner);
    *added = (struct destructor){destructors, function, object, module ? module : &__dl_program};
    added->module->thread_destructors++;
    __dl_unlock(&__dl_state);
    destructors = added;
    return 0;
}

weak_alias(__cxa_thread_atexit_impl, __cxa_thread_atexit);

void __dl_run_thread_destructors(void)
{
    for (struct destructor *each; (each = destructors); free(each)) {
        destructors = each->next;
        each->function(each->object);
        __dl_lock(&__dl_state);
        each->module->thread_destructors--;
        __dl_unlock(&__dl_state);
    }
}

void __pthread_tsd_run_dtors(void)
{
    __dl_run_thread_destructors();
    __dl_run_key_destructors();
    __dl_run_thread_destructors();
}
