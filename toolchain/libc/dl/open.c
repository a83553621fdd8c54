/* dlopen: loads a module and all that it needs, links them, and runs their constructors. */
#include "dl.h"

/* Says who needed a module that could not be had. */
static bool blame(const struct module *module)
{
    const char *text = dlerror();
    char *why = __dl_join("", 0, text);
    if (why)
        __dl_seterr("%s (needed by %s)", why, name_of(module));
    free(why);
    return false;
}

static bool load_needed(struct module *module)
{
    for (const Elf64_Dyn *entry = module->map.l_ld; entry->d_tag != DT_NULL; entry++) {
        if (entry->d_tag != DT_NEEDED)
            continue;
        struct module *needed = __dl_find(module->tables.strings + entry->d_un.d_val, module, true);
        if (!needed)
            return blame(module);
        if (needed != &__dl_program && !__dl_add(&module->needed, needed))
            return false;
    }
    return true;
}

static bool make_global(struct module *root)
{
    const struct set *closure = __dl_closure(root);
    const size_t before = __dl_global.count;
    if (!closure)
        return false;
    EACH_IN (*closure, each)
        if (!__dl_add(&__dl_global, each)) {
            __dl_global.count = before;
            return false;
        }
    return true;
}

/* The modules from `first_new` to the end of the list are not yet linked. It may be NULL. */
bool __dl_link(struct module *root, struct module *first_new, int mode)
{
    struct module *last = NULL;
    for (struct module *each = first_new; each; each = next_of(last = each)) {
        each->root = root;
        if (!load_needed(each))
            return false;
    }
    if (!__dl_closure(root) || (root == &__dl_program && !make_global(root)))
        return false;
    for (struct module *each = first_new; each; each = next_of(each))
        if (!__dl_tls_place(each))
            return false;
    /* The root comes last, since a program may copy a module's variables. */
    for (struct module *each = last; each; each = (struct module *)each->map.l_prev) {
        if (!__dl_relocate(each, !(mode & RTLD_NOW)))
            return false;
        if (each == first_new)
            break;
    }
    return !(mode & RTLD_GLOBAL) || make_global(root);
}

static void advance(struct module *module)
{
    static size_t turns;
    __dl_lock(&__dl_state);
    module->stage = module->stage == LOADED ? CONSTRUCTED : module->stage;
    module->turn = ++turns;
    __dl_unlock(&__dl_state);
}

/* The modules that wait for what they need to be constructed, the latest first. */
struct waiting {
    const struct module *module;
    const struct waiting *before;
};

static void construct(struct module *module, const struct waiting *before)
{
    const struct waiting waiting = {module, before};
    for (; before; before = before->before)
        if (before->module == module)
            return; /* a cycle */
    for (size_t i = module->needed.count; i-- && module->stage == LOADED;)
        construct(module->needed.at[i], &waiting);
    if (module->stage != LOADED || module == &__dl_program)
        return;
    advance(module);
    if (module->tables.init)
        module->tables.init();
    for (size_t i = 0; i < module->tables.constructors.count; i++)
        module->tables.constructors.at[i]();
    advance(module); /* so that it is destructed before what its constructors opened */
}

/* Each module comes after those that it needs. The program runs its own constructors. */
void __dl_construct(struct module *module) { construct(module, NULL); }

/* Gives a handle, or leaves nothing of what was loaded for it. */
static struct module *open_found(struct module *module, bool is_new, int mode)
{
    if (is_new)
        module->parent = &__dl_program; /* as with glibc, its opener lends it no RPATH */
    const bool is_linked = __dl_link(module, is_new ? module : NULL, mode);
    for (struct module *each = is_new ? module : NULL, *next; each; each = next) {
        next = next_of(each);
        each->guest = NULL;
        if (is_linked)
            __dl_tls_fill(each);
        else
            __dl_remove(each);
    }
    if (!is_linked)
        return NULL;
    module->opens++;
    module->tables.stays |= mode & RTLD_NODELETE;
    __dl_bind_calls();
    return module;
}

static void *finish(struct module *module, int cancellation)
{
    __dl_unlock(&__dl_state);
    if (module)
        __dl_construct(module);
    __dl_end_change(cancellation);
    return module;
}

weak void *dlopen(const char *name, int mode)
{
    if (!name || !*name)
        return &__dl_program;
    const int cancellation = __dl_begin_change();
    __dl_lock(&__dl_state);
    struct module *asker = __dl_at(CALLER);
    const size_t loads = __dl_loads();
    struct module *module = __dl_find(name, asker ? asker : &__dl_program, !(mode & RTLD_NOLOAD));
    return finish(module ? open_found(module, module->serial > loads, mode) : NULL, cancellation);
}

void *__dl_open_guest(int fd, const char *name, struct dl_guest *guest)
{
    const int cancellation = __dl_begin_change();
    __dl_lock(&__dl_state);
    struct module *module = __dl_load(fd, name);
    if (!module)
        return finish(NULL, cancellation);
    module->guest = guest;
    if (!guest->admit(guest, (char *)module->map.l_addr, module->headers, module->header_count))
        return finish(open_found(module, true, RTLD_NOW), cancellation);
    __dl_remove(module);
    return finish(NULL, cancellation);
}
