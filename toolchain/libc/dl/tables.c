/*
 * Reads a module's program headers and dynamic section. The verifier looks at neither table, so a
 * signed file may have nonsense there. That could harm only this program, but gets an error.
 */
#include "dl.h"

struct reader {
    struct module *module;
    size_t count; /* of entries in the dynamic section */
    bool is_broken;
};

/* Whether the bytes at an offset from the bias lie in one segment, which has these flags. */
bool __dl_is_mapped(const struct module *module, uint64_t offset, uint64_t size, unsigned flags)
{
    for (size_t i = 0; i < module->header_count; i++) {
        const Elf64_Phdr *each = &module->headers[i];
        const uint64_t inside = offset - each->p_vaddr;
        if (each->p_type == PT_LOAD && (each->p_flags & flags) == flags &&
            inside <= each->p_memsz && size <= each->p_memsz - inside)
            return true;
    }
    return false;
}

static void *bytes(struct reader *reader, uint64_t offset, uint64_t size)
{
    if (__dl_is_mapped(reader->module, offset, size, PF_R))
        return (void *)(reader->module->map.l_addr + offset);
    reader->is_broken = true;
    return NULL;
}

static bool is_inside(struct reader *reader, const void *address, uint64_t size)
{
    return bytes(reader, (uintptr_t)address - reader->module->map.l_addr, size);
}

static const Elf64_Dyn *entry(const struct reader *reader, Elf64_Sxword tag)
{
    for (size_t i = 0; i < reader->count; i++)
        if (reader->module->map.l_ld[i].d_tag == tag)
            return &reader->module->map.l_ld[i];
    return NULL;
}

static uint64_t value(const struct reader *reader, Elf64_Sxword tag)
{
    const Elf64_Dyn *found = entry(reader, tag);
    return found ? found->d_un.d_val : 0;
}

static void *table(struct reader *reader, Elf64_Sxword tag, uint64_t size)
{
    if (!entry(reader, tag))
        reader->is_broken |= size > 0;
    return size && entry(reader, tag) ? bytes(reader, value(reader, tag), size) : NULL;
}

/* A table whose size no entry gives. */
static void *optional(struct reader *reader, Elf64_Sxword tag, uint64_t least)
{
    return entry(reader, tag) ? table(reader, tag, least) : NULL;
}

static const char *string(struct reader *reader, uint64_t offset)
{
    const struct tables *tables = &reader->module->tables;
    reader->is_broken |= offset >= tables->strings_size;
    return tables->strings + offset;
}

static const char *named(struct reader *reader, Elf64_Sxword tag)
{
    return entry(reader, tag) ? string(reader, value(reader, tag)) : NULL;
}

static struct relocations relocations(struct reader *reader, int tag, int size_tag)
{
    const uint64_t size = value(reader, size_tag);
    return (struct relocations){table(reader, tag, size), size / sizeof(Elf64_Rela)};
}

static struct functions functions(struct reader *reader, int tag, int size_tag)
{
    const uint64_t size = value(reader, size_tag);
    return (struct functions){table(reader, tag, size), size / sizeof(void (*)(void))};
}

/* Only the hash table tells how many symbols are defined: up to the end of its last chain. */
static size_t count_hashed_symbols(struct reader *reader, const uint32_t *hash)
{
    const size_t bucket_count = hash[0], first = hash[1];
    const uint32_t *buckets = hash + 4 + 2 * (size_t)hash[2], *chains = buckets + bucket_count;
    if (!bucket_count || !is_inside(reader, hash, (uintptr_t)chains - (uintptr_t)hash)) {
        reader->is_broken = true;
        return 0;
    }
    size_t last = 0;
    for (size_t i = 0; i < bucket_count; i++) {
        reader->is_broken |= buckets[i] && buckets[i] < first;
        last = buckets[i] > last ? buckets[i] : last;
    }
    if (!last || reader->is_broken)
        return 0;
    while (is_inside(reader, chains, 4 * (last - first + 1)) && !(chains[last - first] & 1))
        last++;
    return last + 1;
}

static size_t count_named_symbols(struct relocations relocations, size_t count)
{
    for (size_t i = 0; relocations.at && i < relocations.count; i++)
        if (ELF64_R_SYM(relocations.at[i].r_info) >= count)
            count = ELF64_R_SYM(relocations.at[i].r_info) + 1;
    return count;
}

static void read_symbols(struct reader *reader, struct tables *tables)
{
    tables->hash = table(reader, DT_GNU_HASH, 16);
    size_t count = tables->hash ? count_hashed_symbols(reader, tables->hash) : 0;
    count = count_named_symbols(tables->calls, count_named_symbols(tables->data, count));
    tables->symbol_count = count;
    tables->symbols = table(reader, DT_SYMTAB, count * sizeof *tables->symbols);
    tables->versions = optional(reader, DT_VERSYM, count * sizeof *tables->versions);
    for (size_t i = 0; tables->symbols && i < count; i++)
        string(reader, tables->symbols[i].st_name);
}

static void read_versions(struct reader *reader, struct tables *tables)
{
    const Elf64_Verdef *defined = optional(reader, DT_VERDEF, sizeof *defined);
    tables->versions_defined = defined;
    for (; defined && is_inside(reader, defined, sizeof *defined);
         defined = linked(defined, defined->vd_next)) {
        const Elf64_Verdaux *name = linked(defined, defined->vd_aux);
        if (is_inside(reader, name, sizeof *name))
            string(reader, name->vda_name);
    }
    const Elf64_Verneed *file = optional(reader, DT_VERNEED, sizeof *file);
    tables->versions_needed = file;
    for (; file && is_inside(reader, file, sizeof *file); file = linked(file, file->vn_next))
        for (const Elf64_Vernaux *each = linked(file, file->vn_aux);
             each && is_inside(reader, each, sizeof *each); each = linked(each, each->vna_next))
            string(reader, each->vna_name);
}

static void read_dynamic(struct reader *reader, const Elf64_Phdr *header)
{
    struct tables *tables = &reader->module->tables;
    Elf64_Dyn *entries = bytes(reader, header->p_vaddr, header->p_memsz);
    const size_t room = entries ? header->p_memsz / sizeof *entries : 0;
    while (reader->count < room && entries[reader->count].d_tag != DT_NULL)
        reader->count++;
    reader->module->map.l_ld = entries;

    const size_t size = tables->strings_size = value(reader, DT_STRSZ);
    tables->strings = table(reader, DT_STRTAB, size);
    reader->is_broken |= reader->count == room || !tables->strings || tables->strings[size - 1];
    for (size_t i = 0; i < reader->count; i++)
        if (entries[i].d_tag == DT_NEEDED)
            string(reader, entries[i].d_un.d_val);
    tables->soname = named(reader, DT_SONAME);
    tables->runpath = named(reader, DT_RUNPATH);
    tables->rpath = tables->runpath ? NULL : named(reader, DT_RPATH);

    tables->data = relocations(reader, DT_RELA, DT_RELASZ);
    tables->calls = relocations(reader, DT_JMPREL, DT_PLTRELSZ);
    reader->is_broken |= entry(reader, DT_RELR) || entry(reader, DT_REL);
    tables->constructors = functions(reader, DT_INIT_ARRAY, DT_INIT_ARRAYSZ);
    tables->destructors = functions(reader, DT_FINI_ARRAY, DT_FINI_ARRAYSZ);
    tables->init = (void (*)(void))optional(reader, DT_INIT, 1);
    tables->fini = (void (*)(void))optional(reader, DT_FINI, 1);

    const uint64_t flags = value(reader, DT_FLAGS_1);
    tables->binds_now = flags & DF_1_NOW || value(reader, DT_FLAGS) & DF_BIND_NOW ||
                        entry(reader, DT_BIND_NOW);
    tables->stays = flags & DF_1_NODELETE;
    tables->is_program = flags & DF_1_PIE;
    read_symbols(reader, tables);
    read_versions(reader, tables);
}

static void read_tls(struct reader *reader, const Elf64_Phdr *header)
{
    struct tls *tls = &reader->module->tls;
    tls->image_size = header->p_filesz;
    tls->image = tls->image_size ? bytes(reader, header->p_vaddr, tls->image_size) : "";
    tls->size = header->p_memsz;
    tls->align = header->p_align ? header->p_align : 1;
    reader->is_broken |= tls->image_size > tls->size || tls->align & (tls->align - 1) ||
                         (tls->size | tls->align) > INT32_MAX;
}

bool __dl_read_tables(struct module *module)
{
    struct reader reader = {module, 0, false};
    for (size_t i = 0; i < module->header_count; i++) {
        const Elf64_Phdr *header = &module->headers[i];
        if (header->p_type == PT_DYNAMIC && !module->map.l_ld)
            read_dynamic(&reader, header);
        if (header->p_type == PT_TLS && header->p_memsz)
            read_tls(&reader, header);
    }
    if (reader.is_broken)
        return FAIL("%s: its tables for dynamic linking are malformed", name_of(module));
    return module->map.l_ld || FAIL("%s: it has no dynamic section", name_of(module));
}
