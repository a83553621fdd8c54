/* What a program may ask about modules: dlsym, dladdr, dlinfo and dl_iterate_phdr. */
#include "dl.h"

enum { RTLD_DI_ORIGIN = 6, RTLD_DI_TLS_MODID = 9, RTLD_DI_TLS_DATA = 10 }; /* glibc's */

/* The hashes of libc's names. _libc/dl.py writes them. */
extern hidden const uint32_t __dl_libc_names[], __dl_libc_name_count;

/* Every module counts as needing libc, but not the rest of the program that holds it. */
static struct definition in_libc(const struct query *query)
{
    for (size_t i = 0; i < __dl_libc_name_count; i++)
        if (__dl_libc_names[i] == query->hash)
            return (struct definition){&__dl_program, __dl_defined_in(&__dl_program, query)};
    return (struct definition){0};
}

static struct definition in_closure(struct module *root, const struct module *after,
                                    const struct query *query, const struct module *asker)
{
    const struct set *closure = __dl_closure(root);
    struct definition found = {0};
    if (closure)
        found = __dl_first(root == &__dl_program ? &__dl_global : closure, after, query, asker);
    return found.symbol || after == &__dl_program ? found : in_libc(query);
}

static void *look_up(struct module *handle, const char *name, struct module *asker)
{
    const struct query query = __dl_query(name);
    const bool is_own = handle == RTLD_DEFAULT || handle == RTLD_NEXT;
    if (!is_own && !__dl_is_handle(handle))
        return NULL;
    const struct definition found =
        handle == RTLD_DEFAULT ? __dl_resolve(asker, &query)
        : handle == RTLD_NEXT  ? in_closure(asker->root, asker, &query, asker)
                               : in_closure(handle, NULL, &query, asker);
    if (!found.symbol) {
        __dl_seterr("%s: undefined symbol: %s", name_of(is_own ? asker : handle), name);
        return NULL;
    }
    /* As with glibc, the asker now keeps a module of which it has no handle. */
    struct module *keeper = is_own ? asker : handle;
    if ((handle == RTLD_DEFAULT || ELF64_ST_BIND(found.symbol->st_info) == STB_GNU_UNIQUE) &&
        !__dl_add(&keeper->used, found.module))
        return NULL;
    if (ELF64_ST_TYPE(found.symbol->st_info) != STT_TLS)
        return (void *)__dl_address(found);
    return tls_block(found.module) + found.symbol->st_value;
}

weak void *dlsym(void *restrict handle, const char *restrict name)
{
    __dl_lock(&__dl_state);
    struct module *asker = __dl_at(CALLER);
    void *address = look_up(handle, name, asker ? asker : &__dl_program);
    __dl_unlock(&__dl_state);
    return address;
}

static const Elf64_Sym *symbol_at(const struct module *module, uintptr_t address)
{
    const Elf64_Sym *best = NULL;
    for (size_t i = 0; i < module->tables.symbol_count; i++) {
        const Elf64_Sym *each = &module->tables.symbols[i];
        const uintptr_t inside = address - module->map.l_addr - each->st_value;
        if (each->st_shndx != SHN_UNDEF && each->st_shndx != SHN_ABS && each->st_name &&
            ELF64_ST_TYPE(each->st_info) != STT_TLS && (inside < each->st_size || !inside) &&
            (!best || each->st_value > best->st_value))
            best = each;
    }
    return best;
}

weak int dladdr(const void *address, Dl_info *info)
{
    __dl_lock(&__dl_state);
    const struct module *module = __dl_at((uintptr_t)address);
    if (module) {
        const Elf64_Sym *symbol = symbol_at(module, (uintptr_t)address);
        info->dli_fname = name_of(module);
        info->dli_fbase = (void *)module->map.l_addr;
        info->dli_sname = symbol ? module->tables.strings + symbol->st_name : NULL;
        info->dli_saddr = symbol ? (void *)(module->map.l_addr + symbol->st_value) : NULL;
    }
    __dl_unlock(&__dl_state);
    return module != NULL;
}

static bool describe(struct module *module, int request, void *answer)
{
    const char *origin;
    switch (request) {
    case RTLD_DI_LINKMAP:
        *(struct link_map **)answer = &module->map;
        return true;
    case RTLD_DI_ORIGIN:
        if (!(origin = __dl_origin(module)))
            return FAIL("%s: its folder is not known", name_of(module));
        strcpy(answer, origin);
        return true;
    case RTLD_DI_TLS_MODID:
        *(size_t *)answer = module->tls.offset;
        return true;
    case RTLD_DI_TLS_DATA:
        *(void **)answer = tls_block(module);
        return true;
    default:
        return FAIL("dlinfo does not support request %d", request);
    }
}

weak int dlinfo(void *handle, int request, void *answer)
{
    __dl_lock(&__dl_state);
    const bool ok = __dl_is_handle(handle) && describe(handle, request, answer);
    __dl_unlock(&__dl_state);
    return ok ? 0 : -1;
}

static struct module *following(const struct module *module)
{
    if (!module->is_removed)
        return next_of(module);
    EACH_MODULE (each)
        if (each->serial > module->serial)
            return each;
    return NULL;
}

/* The callback runs with no lock. If its module is closed meanwhile, that stays mapped for it. */
weak int dl_iterate_phdr(int (*callback)(struct dl_phdr_info *, size_t, void *), void *data)
{
    int result = 0;
    __dl_lock(&__dl_state);
    for (struct module *each = &__dl_program, *next; each && !result; each = next) {
        struct dl_phdr_info info = {
            .dlpi_addr = each->map.l_addr,
            .dlpi_name = each->map.l_name,
            .dlpi_phdr = each->headers,
            .dlpi_phnum = (Elf64_Half)each->header_count,
            .dlpi_adds = __dl_loads() + 1,
            .dlpi_subs = __dl_removals(),
            .dlpi_tls_modid = each->tls.offset,
            .dlpi_tls_data = tls_block(each),
        };
        each->visitors++;
        __dl_unlock(&__dl_state);
        result = callback(&info, sizeof info, data);
        __dl_lock(&__dl_state);
        next = following(each);
        __dl_leave(each);
    }
    __dl_unlock(&__dl_state);
    return result;
}
