/* The list of modules, and the two calls with which the loader adds and removes one. */
#include "dl.h"

enum { SYS_load_module = 1040, SYS_unload_module = 1041 };

struct loaded {
    uint64_t bias, start, end, header_count;
    Elf64_Phdr headers[64];
    char why[256];
};

struct module __dl_program;
struct set __dl_global;

static struct module *last = &__dl_program;
static size_t loads, removals;

static bool out_of_memory(void) { return FAIL("out of memory"); }

bool __dl_has(const struct set *set, const struct module *module)
{
    EACH_IN (*set, each)
        if (each == module)
            return true;
    return false;
}

bool __dl_add(struct set *set, struct module *module)
{
    if (__dl_has(set, module))
        return true;
    struct module **grown = realloc(set->at, (set->count + 1) * sizeof *grown);
    if (!grown)
        return out_of_memory();
    grown[set->count] = module;
    *set = (struct set){grown, set->count + 1};
    return true;
}

void __dl_drop(struct set *set, const struct module *module)
{
    size_t kept = 0;
    EACH_IN (*set, each)
        if (each != module)
            set->at[kept++] = each;
    set->count = kept;
}

const struct set *__dl_closure(struct module *module)
{
    struct set *closure = &module->closure;
    if (closure->count)
        return closure;
    bool ok = __dl_add(closure, module);
    for (size_t i = 0; ok && i < closure->count; i++)
        EACH_IN (closure->at[i]->needed, each)
            ok = ok && __dl_add(closure, each);
    if (!ok)
        closure->count = 0;
    return ok ? closure : NULL;
}

struct module *__dl_at(uintptr_t address)
{
    EACH_MODULE (each)
        if (holds(each, address))
            return each;
    return NULL;
}

bool __dl_is_handle(const void *handle)
{
    EACH_MODULE (each)
        if (each == handle)
            return true;
    return FAIL("%p is not the handle of an open module", handle);
}

/* A new string, of the first `length` bytes of one and all of another. */
char *__dl_join(const char *first, size_t length, const char *rest)
{
    char *joined = malloc(length + strlen(rest) + 1);
    if (joined)
        strcpy(mempcpy(joined, first, length), rest);
    else
        out_of_memory();
    return joined;
}

static const char *reason(long error, const struct loaded *loaded)
{
    if (error == ENOSYS)
        return "this loader is too old to load modules";
    return loaded->why[0] ? loaded->why : strerror((int)error);
}

struct module *__dl_load(int fd, const char *path)
{
    static struct loaded loaded; /* a thread's stack may be small */
    loaded.why[0] = 0;
    long result = __syscall(SYS_load_module, fd, &loaded);
    if (result < 0) {
        __dl_seterr("%s: %s", path, reason(-result, &loaded));
        return NULL;
    }
    size_t headers_size = loaded.header_count * sizeof *loaded.headers;
    struct module *module = calloc(1, sizeof *module + headers_size + strlen(path) + 1);
    if (!module) {
        __syscall(SYS_unload_module, loaded.start);
        out_of_memory();
        return NULL;
    }
    module->map.l_addr = loaded.bias;
    module->map.l_name = strcpy((char *)(module + 1) + headers_size, path);
    module->start = loaded.start;
    module->end = loaded.end;
    module->headers = memcpy(module + 1, loaded.headers, headers_size);
    module->header_count = loaded.header_count;
    module->serial = ++loads;
    module->map.l_prev = &last->map;
    last->map.l_next = &module->map;
    last = module;

    if (__dl_read_tables(module)) {
        if (!module->tables.is_program)
            return module;
        __dl_seterr("%s: it is a program; link a module with -shared", path);
    }
    __dl_remove(module);
    return NULL;
}

/* Whatever needs the module must be removed too, before the lock is released. */
void __dl_remove(struct module *module)
{
    module->map.l_prev->l_next = module->map.l_next;
    if (module == last)
        last = (struct module *)module->map.l_prev;
    else
        module->map.l_next->l_prev = module->map.l_prev;
    __dl_drop(&__dl_global, module);
    EACH_MODULE (each) {
        if (each->parent == module)
            each->parent = module->parent;
        if (each->root == module)
            each->root = each;
    }
    removals++;
    module->is_removed = true;
    module->visitors++;
    __dl_leave(module);
}

/* The last to leave a removed module unloads it. */
void __dl_leave(struct module *module)
{
    if (--module->visitors || !module->is_removed)
        return;
    __syscall(SYS_unload_module, module->start);
    free(module->sought);
    free(module->origin);
    free(module->needed.at);
    free(module->closure.at);
    free(module->used.at);
    free(module);
}

size_t __dl_loads(void) { return loads; }

size_t __dl_removals(void) { return removals; }
