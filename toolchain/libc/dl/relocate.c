/* Applies relocations. No code is ever written, so all of them lie in data. */
#include "dl.h"

#include <stdio.h>

struct type_name {
    struct type_name *next;
    char text[];
};

/*
 * libc++ takes two types for the same if their names have one address. Modules that cannot see each
 * other must agree too, so they share a copy of each name, which is kept for good.
 */
static const char *shared_type_name(const char *text, uint32_t hash)
{
    static struct type_name *buckets[256];
    struct type_name **bucket = &buckets[hash % 256], *name = *bucket;
    while (name && strcmp(name->text, text))
        name = name->next;
    if (!name && (name = malloc(sizeof *name + strlen(text) + 1))) {
        name->next = *bucket;
        strcpy(name->text, text);
        *bucket = name;
    }
    return name ? name->text : NULL;
}

static uint64_t *place_of(const struct module *module, const Elf64_Rela *relocation)
{
    return (uint64_t *)(module->map.l_addr + relocation->r_offset);
}

static struct query query_of(const struct module *module, const Elf64_Rela *relocation)
{
    const size_t index = ELF64_R_SYM(relocation->r_info);
    struct query query = __dl_query(module->tables.strings + module->tables.symbols[index].st_name);
    query.version = __dl_version(module, index);
    return query;
}

static const Elf64_Rela *end_of(struct relocations all) { return all.at + all.count; }

static void unbound_call(void);

static bool is_unbound(const struct module *module, const Elf64_Rela *relocation)
{
    return ELF64_R_TYPE(relocation->r_info) == R_X86_64_JUMP_SLOT &&
           *place_of(module, relocation) == (uintptr_t)unbound_call;
}

#define EACH_UNBOUND(module, name)                                                         \
    for (const Elf64_Rela *name = module->tables.calls.at;                                 \
         module->has_unbound_calls && name != end_of(module->tables.calls); name++)        \
        if (is_unbound(module, name))

/* Stands for each function that RTLD_LAZY left unbound. It cannot tell which was called. */
static void unbound_call(void)
{
    __dl_lock(&__dl_state);
    EACH_MODULE (module)
        EACH_UNBOUND (module, each)
            dprintf(2, "%s: symbol lookup error: %s: undefined symbol: %s\n", __progname_full,
                    name_of(module), query_of(module, each).name);
    _Exit(127);
}

/* Binds the calls that the modules now loaded can answer. */
void __dl_bind_calls(void)
{
    EACH_MODULE (module)
        EACH_UNBOUND (module, each) {
            const struct query query = query_of(module, each);
            const struct definition found = __dl_resolve(module, &query);
            if (found.symbol && __dl_add(&module->used, found.module))
                *place_of(module, each) = __dl_address(found);
        }
}

static bool is_writable(const struct module *module, uint64_t offset, uint64_t size)
{
    return __dl_is_mapped(module, offset, size, PF_W) ||
           FAIL("%s: it has a relocation outside its writable data, at %#lx; compile it with -fPIC",
                name_of(module), offset);
}

static bool apply_tls(struct module *module, const Elf64_Rela *relocation, struct definition found)
{
    const uint64_t offset = found.symbol ? found.symbol->st_value - found.module->tls.offset : 0;
    *place_of(module, relocation) = offset + relocation->r_addend;
    return true;
}

static bool apply_address(struct module *module, const Elf64_Rela *relocation,
                          struct definition found, const struct query *query)
{
    uintptr_t address = __dl_address(found);
    if (found.symbol && found.module->serial && !strncmp(query->name, "_ZTS", 4) &&
        !(address = (uintptr_t)shared_type_name((const char *)address, query->hash)))
        return FAIL("out of memory");
    *place_of(module, relocation) = address + relocation->r_addend;
    return true;
}

/* The program keeps a module's variable in its own data, and the module then uses that copy. */
static bool apply_copy(struct module *module, const Elf64_Rela *relocation, struct definition found)
{
    size_t size = module->tables.symbols[ELF64_R_SYM(relocation->r_info)].st_size;
    if (!found.symbol)
        return true;
    size = found.symbol->st_size < size ? found.symbol->st_size : size;
    if (!is_writable(module, relocation->r_offset, size))
        return false;
    memcpy(place_of(module, relocation), (const void *)__dl_address(found), size);
    return true;
}

static struct definition definition_for(struct module *module, const struct query *query)
{
    const Elf64_Sym *given = module->guest ? module->guest->find(module->guest, query->name) : NULL;
    return given ? (struct definition){&__dl_program, given} : __dl_resolve(module, query);
}

static bool apply_symbolic(struct module *module, const Elf64_Rela *relocation, bool is_lazy)
{
    const int type = ELF64_R_TYPE(relocation->r_info);
    const bool is_tls = type == R_X86_64_TPOFF64;
    if (!is_tls && type != R_X86_64_64 && type != R_X86_64_GLOB_DAT && type != R_X86_64_JUMP_SLOT &&
        type != R_X86_64_COPY)
        return FAIL("%s: relocations of type %d are not supported", name_of(module), type);

    const Elf64_Sym *symbol = &module->tables.symbols[ELF64_R_SYM(relocation->r_info)];
    const struct query query = query_of(module, relocation);
    const int binding = ELF64_ST_BIND(symbol->st_info);
    struct definition found = {module, symbol};
    if (type == R_X86_64_COPY)
        found = __dl_first(&__dl_global, module, &query, module);
    else if (binding != STB_LOCAL && ELF64_ST_VISIBILITY(symbol->st_other) == STV_DEFAULT)
        found = definition_for(module, &query);

    if (found.symbol) {
        if (binding != STB_LOCAL && is_tls != (ELF64_ST_TYPE(found.symbol->st_info) == STT_TLS))
            return FAIL("%s: %s is thread-local in only one of it and %s", name_of(module),
                        query.name, name_of(found.module));
        if (!__dl_add(&module->used, found.module))
            return false;
    } else if (binding != STB_WEAK) {
        if (!is_lazy || type != R_X86_64_JUMP_SLOT)
            return FAIL("%s: undefined symbol: %s%s%s", name_of(module), query.name,
                        query.version ? ", version " : "", query.version ? query.version : "");
        *place_of(module, relocation) = (uintptr_t)unbound_call;
        return module->has_unbound_calls = true;
    }
    return is_tls                  ? apply_tls(module, relocation, found)
           : type == R_X86_64_COPY ? apply_copy(module, relocation, found)
                                   : apply_address(module, relocation, found, &query);
}

static bool apply(struct module *module, struct relocations relocations, bool is_lazy)
{
    for (size_t i = 0; i < relocations.count; i++) {
        const Elf64_Rela *each = &relocations.at[i];
        const int type = ELF64_R_TYPE(each->r_info);
        if (type == R_X86_64_NONE || (type == R_X86_64_RELATIVE && module == &__dl_program))
            continue; /* the program's were applied at its entry */
        if (!is_writable(module, each->r_offset, type == R_X86_64_COPY ? 0 : 8))
            return false;
        if (type == R_X86_64_RELATIVE)
            *place_of(module, each) = module->map.l_addr + each->r_addend;
        else if (!apply_symbolic(module, each, is_lazy))
            return false;
    }
    return true;
}

bool __dl_relocate(struct module *module, bool is_lazy)
{
    return apply(module, module->tables.data, false) &&
           apply(module, module->tables.calls, is_lazy && !module->tables.binds_now);
}
