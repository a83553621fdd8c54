/*
 * Where each patchable function leads. A table never changes and is never freed, so a thread may
 * pause for any time between reading its address and reading a slot. Equal tables are one.
 *
 * A function looks in the table only while its record says so. That is set before the table that
 * replaces the function is in use and cleared after, so the table's address alone decides.
 */
#include "patches.h"

/* The first are the functions'. Each of the rest says what one replacement lies over. */
struct slot {
    _Alignas(sizeof(struct record)) void *target;
};

struct table {
    struct table *next;
    size_t count;
    struct slot slots[];
};

extern hidden struct record __start_occlum_patchable[], __stop_occlum_patchable[];
__asm__(".section occlum_patchable,\"aw\"\n.balign 16\n.text"); /* a program may have none */

hidden uintptr_t __occlum_patch_table; /* the distance from a record to its slot */

static struct table *tables;
static struct occlum_patch *lowest;
static size_t replacement_count;

static size_t function_count(void)
{
    const uintptr_t size = (uintptr_t)__stop_occlum_patchable - (uintptr_t)__start_occlum_patchable;
    return size / sizeof(struct record);
}

struct record *__patch_record(size_t index)
{
    return index < function_count() ? &__start_occlum_patchable[index] : NULL;
}

struct occlum_patch *__patch_lowest(void)
{
    return lowest;
}

/* A reverted patch keeps its place, for the threads that are still inside it. */
static void fill(struct slot *slots)
{
    const size_t functions = function_count();
    for (size_t i = 0; i < functions; i++)
        slots[i].target = followed(&__patch_record(i)->body);
    for (const struct occlum_patch *patch = lowest; patch; patch = patch->above)
        for (size_t i = 0; i < patch->count; i++) {
            struct slot *top = &slots[patch->functions[i].index];
            slots[functions + patch->first_slot + i].target = top->target;
            if (patch->is_applied)
                top->target = patch->functions[i].body;
        }
}

static const struct table *table_now(void)
{
    const size_t count = function_count() + replacement_count, size = count * sizeof(struct slot);
    struct table *new = calloc(1, sizeof *new + size);
    if (!new)
        return NULL;
    fill(new->slots);
    for (struct table *old = tables; old; old = old->next)
        if (old->count == count && !memcmp(old->slots, new->slots, size)) {
            free(new);
            return old;
        }
    new->count = count;
    new->next = tables;
    return tables = new;
}

static void set_flags(const struct table *table, bool to)
{
    for (size_t i = 0; i < function_count(); i++) {
        struct record *record = __patch_record(i);
        const bool is_replaced = table->slots[i].target != followed(&record->body);
        if (is_replaced == to && record->consults_table != to)
            __atomic_store_n(&record->consults_table, to, __ATOMIC_SEQ_CST);
    }
}

static bool publish(void)
{
    const struct table *table = table_now();
    if (!table)
        return false;
    set_flags(table, true);
    __atomic_store_n(&__occlum_patch_table,
                     (uintptr_t)table->slots - (uintptr_t)__start_occlum_patchable,
                     __ATOMIC_SEQ_CST);
    set_flags(table, false);
    return true;
}

static void take_out(const struct occlum_patch *patch)
{
    struct occlum_patch **at = &lowest;
    while (*at != patch)
        at = &(*at)->above;
    *at = patch->above;
}

/* On top, but the folder's patches lie in the order of their names. */
static void put_in(struct occlum_patch *patch)
{
    struct occlum_patch **at = &lowest;
    while (*at && !(patch->file && (*at)->file && strcmp((*at)->file, patch->file) > 0))
        at = &(*at)->above;
    patch->above = *at;
    *at = patch;
}

struct occlum_patch *__patch_add(struct description *description)
{
    const size_t count = description->replacement_count;
    struct occlum_patch *patch = calloc(1, sizeof *patch + count * sizeof *patch->functions);
    if (!patch)
        return NULL;
    memcpy(patch->id, description->id, ID_SIZE);
    patch->first_slot = replacement_count;
    patch->count = count;
    description->table = &__occlum_patch_table;
    struct replacement *each = followed(&description->replacements);
    for (size_t i = 0; i < count; i++) {
        struct record *own = followed(&each[i].record);
        const size_t slot = function_count() + replacement_count++;
        each[i].slot = (uintptr_t)__start_occlum_patchable + slot * sizeof(struct slot);
        patch->functions[i].index = each[i].index;
        patch->functions[i].body = followed(&own->body);
        own->forward = followed(&__patch_record(each[i].index)->entry);
        own->consults_table = true;
    }
    put_in(patch);
    if (publish())
        return patch;
    __patch_drop(patch);
    return NULL;
}

void __patch_drop(struct occlum_patch *patch)
{
    take_out(patch);
    replacement_count = patch->first_slot;
    free(patch);
}

static void set_applied(struct occlum_patch *patch, bool to)
{
    if (patch)
        patch->is_applied = to;
}

bool __patch_switch(struct occlum_patch *in, struct occlum_patch *out)
{
    if (in) {
        take_out(in);
        put_in(in);
    }
    set_applied(in, true);
    set_applied(out, false);
    if (publish())
        return true;
    set_applied(in, false);
    set_applied(out, true);
    return false;
}
