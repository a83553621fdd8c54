/*
 * C that is compiled with -fexceptions names two functions of the unwinder, which a host may lack.
 * They are called only once something is thrown, and by then a module has brought them.
 */
#include "dl.h"

static uintptr_t in_a_module(const char *name)
{
    const struct query query = __dl_query(name);
    struct definition found = {0};
    __dl_lock(&__dl_state);
    for (struct module *each = next_of(&__dl_program); each && !found.symbol; each = next_of(each))
        found = (struct definition){each, __dl_defined_in(each, &query)};
    const uintptr_t address = __dl_address(found);
    __dl_unlock(&__dl_state);
    return address;
}

/* This file has no unwind tables, so the call must be compiled as a jump. */
weak void _Unwind_Resume(void *exception)
{
    ((void (*)(void *))in_a_module("_Unwind_Resume"))(exception);
}

weak int __gcc_personality_v0(int version, int actions, uint64_t kind, void *exception,
                              void *context)
{
    typedef int personality(int, int, uint64_t, void *, void *);
    personality *real = (personality *)in_a_module("__gcc_personality_v0");
    return real(version, actions, kind, exception, context);
}
