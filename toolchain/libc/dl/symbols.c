/* Finds the definition of a symbol: in one module, and in the modules that another can see. */
#include "dl.h"

enum { HIDDEN_VERSION = 0x8000 };

struct query __dl_query(const char *name)
{
    uint32_t hash = 5381;
    for (const unsigned char *at = (const unsigned char *)name; *at; at++)
        hash = hash * 33 + *at;
    return (struct query){.name = name, .hash = hash};
}

/* The version that a symbol defines or needs, if any. */
const char *__dl_version(const struct module *module, size_t symbol)
{
    const struct tables *tables = &module->tables;
    const unsigned number = tables->versions ? tables->versions[symbol] & ~HIDDEN_VERSION : 0;
    if (number <= VER_NDX_GLOBAL)
        return NULL;
    for (const Elf64_Verdef *each = tables->versions_defined; each;
         each = linked(each, each->vd_next))
        if (each->vd_ndx == number)
            return tables->strings + ((const Elf64_Verdaux *)linked(each, each->vd_aux))->vda_name;
    for (const Elf64_Verneed *file = tables->versions_needed; file;
         file = linked(file, file->vn_next))
        for (const Elf64_Vernaux *each = linked(file, file->vn_aux); each;
             each = linked(each, each->vna_next))
            if ((each->vna_other & ~HIDDEN_VERSION) == number)
                return tables->strings + each->vna_name;
    return NULL;
}

static bool answers(const struct module *module, size_t index, const struct query *query)
{
    const struct tables *tables = &module->tables;
    const Elf64_Sym *symbol = &tables->symbols[index];
    if (symbol->st_shndx == SHN_UNDEF || ELF64_ST_BIND(symbol->st_info) == STB_LOCAL ||
        strcmp(tables->strings + symbol->st_name, query->name))
        return false;
    const char *version = query->version ? __dl_version(module, index) : NULL;
    if (version)
        return !strcmp(version, query->version);
    return !tables->versions || !(tables->versions[index] & HIDDEN_VERSION);
}

const Elf64_Sym *__dl_defined_in(const struct module *module, const struct query *query)
{
    const struct tables *tables = &module->tables;
    const uint32_t *table = tables->hash, *buckets = table + 4 + 2 * (size_t)table[2];
    for (size_t i = buckets[query->hash % table[0]]; i; i++) {
        const uint32_t hash = buckets[table[0] + i - table[1]];
        if ((hash ^ query->hash) < 2 && answers(module, i, query))
            return &tables->symbols[i];
        if (hash & 1)
            break;
    }
    return NULL;
}

/* A module that is on its way out can be seen only by those that go with it. */
static bool can_see(const struct module *asker, const struct module *module)
{
    return module->stage != DESTRUCTED || asker->stage == DESTRUCTED ||
           __dl_has(&asker->used, module);
}

/* C++ has one instance of such an object in a process, whichever modules can see each other. */
static struct definition unique(struct definition found, const struct query *query,
                                const struct module *asker)
{
    EACH_MODULE (each) {
        const Elf64_Sym *symbol = can_see(asker, each) ? __dl_defined_in(each, query) : NULL;
        if (symbol && ELF64_ST_BIND(symbol->st_info) == STB_GNU_UNIQUE)
            return (struct definition){each, symbol};
    }
    return found;
}

/* The first definition in the set, or in the part of it that follows `after`. */
struct definition __dl_first(const struct set *set, const struct module *after,
                             const struct query *query, const struct module *asker)
{
    EACH_IN (*set, each) {
        const bool is_searched = !after && can_see(asker, each);
        const struct definition found = {each, is_searched ? __dl_defined_in(each, query) : NULL};
        if (found.symbol)
            return ELF64_ST_BIND(found.symbol->st_info) == STB_GNU_UNIQUE && each->serial
                       ? unique(found, query, asker)
                       : found;
        if (each == after)
            after = NULL;
    }
    return (struct definition){0};
}

/* The global modules come first, and then those that were opened together with the asker. */
struct definition __dl_resolve(struct module *asker, const struct query *query)
{
    const struct definition found = __dl_first(&__dl_global, NULL, query, asker);
    const struct set *local = found.symbol ? NULL : __dl_closure(asker->root);
    return local ? __dl_first(local, NULL, query, asker) : found;
}

uintptr_t __dl_address(struct definition found)
{
    if (!found.symbol)
        return 0;
    const uintptr_t bias = found.symbol->st_shndx == SHN_ABS ? 0 : found.module->map.l_addr;
    return bias + found.symbol->st_value;
}
