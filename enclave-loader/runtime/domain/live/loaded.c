#include "domain/live/loaded.h"
#include "domain/control.h"

#include <stdlib.h>
#include <string.h>

enum { MAX_MODULES = 1024, GUARD_MAPPINGS = 2 };

struct loaded_module *loaded_next(const struct domain *domain, const struct loaded_module *after)
{
    struct module *module = module_next(after ? &after->module : &domain->program);
    while (module && !module->serial)
        module = module_next(module);
    return (struct loaded_module *)module;
}

/* Code comes first, since it may lie where the program has unmapped another module's data. */
const struct loaded_module *loaded_at(const struct domain *domain, uint64_t address)
{
    const struct module *module = domain_module_at(domain, address);
    if (module)
        return module->serial ? (const struct loaded_module *)module : NULL;
    const struct loaded_module *loaded = loaded_next(domain, NULL);
    while (loaded && (address < loaded->data_start || address >= loaded->data_end))
        loaded = loaded_next(domain, loaded);
    return loaded;
}

/* ---- The record, and what it costs besides its extents --------------------------------------- */

static void record_free(struct space *space, struct loaded_module *loaded)
{
    if (loaded->module.image)
        image_end_use(loaded->module.image);
    quota_refund(space->quota, MEMORY, (long)loaded->sealed_size);
    quota_refund(space->quota, MAPPINGS, GUARD_MAPPINGS);
    space->paid -= loaded->sealed_size;
    free(loaded);
}

static int record_new(struct loaded_module **result, struct space *space, struct image *image,
                      uint64_t bias, uint64_t serial, const char *name)
{
    const occlum_image *checked = &image->checked;
    const uint64_t code = bias + checked->code_address, data = bias + checked->data_address;
    const uint64_t sealed_size = image_fix_size(image);
    struct loaded_module *loaded = malloc(sizeof *loaded + strlen(name) + 1);
    if (!loaded || !quota_charge(space->quota, MAPPINGS, GUARD_MAPPINGS)) {
        free(loaded);
        return -ENOMEM;
    }
    *loaded = (struct loaded_module){
        .module = {{code, code + checked->code_size, NULL}, serial, bias, checked->approval, NULL},
        .data_start = data,
        .data_end = data + checked->data_size,
    };
    strcpy(loaded->name, name);
    int error = -ENOMEM;
    if (sealed_size <= space_room(space) && quota_charge(space->quota, MEMORY, (long)sealed_size)) {
        space->paid += loaded->sealed_size = sealed_size;
        const bool kept = !space->forks || (loaded->module.image = image_use(image, space->quota));
        error = kept ? 0 : -ENFILE;
    }
    if (error)
        record_free(space, loaded);
    else
        *result = loaded;
    return error;
}

void loaded_refund(struct domain *domain)
{
    for (struct loaded_module *loaded; (loaded = loaded_next(domain, NULL));) {
        code_unlink(domain, &loaded->module);
        record_free(&domain->space, loaded);
    }
}

/* ---- Loading --------------------------------------------------------------------------------- */

const char loaded_other_profile[] = "it is built for the mpx profile, and the program for gs";

static const char *refusal(const struct domain *domain, const struct image *image)
{
    if (image_is_mpx(image))
        return loaded_other_profile;
    if (convention_of(image) != domain->convention)
        return domain->convention->split
                   ? "it is built for policy 1, and the program for policy 2"
                   : "it is built for policy 2, and the program for policy 1";
    if (image->needs_vault && !domain->window.vault)
        return "it needs a vault, and the program has none";
    return NULL;
}

/* If it can, it leaves the heap as many addresses in one piece as the memory limit could fill. */
static uint64_t choose_start(const struct space *space, uint64_t size)
{
    uint64_t random;
    platform_random(&random, sizeof random);
    const uint64_t above = space->heap_start + PAGE_UP(space->limit);
    const uint64_t start = extents_pick_free(&space->extents, above, size, random);
    return start ? start : extents_pick_free(&space->extents, space->heap_start, size, random);
}

/* The last step, which cannot be half done. The code is never writable: a call could write it. */
static int show_code(struct domain *domain, struct module *module, const struct image *image)
{
    const int error = platform_map_file(module->code.start, image->checked.code_size, READ_EXECUTE,
                                        false, image->sealed, 0);
    mutex_lock(&domain->code_lock);
    if (!error)
        code_link(domain, module);
    mutex_unlock(&domain->code_lock);
    return error;
}

static int place_data(struct space *space, const struct loaded_module *loaded,
                      const occlum_image *checked)
{
    const int64_t mapped =
        space_map(space, loaded->data_start, checked->data_size, AT_EXACTLY_IF_FREE, READ_WRITE,
                  (struct backing){.file = ZEROS});
    if (mapped < 0)
        return (int)mapped;
    if (occlum_place_data(checked, (void *)mapped, checked->data_size) != OCCLUM_OK)
        return -EINVAL;
    return module_protect_constants(checked, loaded->module.bias, space);
}

/* Where the program has unmapped some of it, blocks of the vault and later modules may lie. */
static void unmap_data(struct domain *domain, const struct loaded_module *loaded)
{
    const struct extents *extents = &domain->space.extents;
    for (uint64_t at = loaded->data_start, stop; at < loaded->data_end; at = stop) {
        const struct loaded_module *other = loaded_at(domain, at);
        if (other && other->module.serial > loaded->module.serial) {
            stop = other->data_end;
            continue;
        }
        stop = extent_end(extents, extent_at(extents, at));
        stop = stop < loaded->data_end ? stop : loaded->data_end;
        space_unmap(&domain->space, at, stop - at); /* which refuses what is pinned */
    }
}

/* For one whose code cannot run. What the host or the quota will not let go stays recorded. */
static void discard(struct domain *domain, struct loaded_module *loaded)
{
    const uint64_t guard = loaded->module.code.start - PAGE, data = loaded->data_start;
    space_unmap_code(&domain->space, guard, data - guard);
    unmap_data(domain, loaded);
    control_release(domain, data, loaded->data_end - data, 0);
    record_free(&domain->space, loaded);
}

static int add_stopped(struct domain *domain, struct image *image, const char *name,
                       struct placement *placement, const char **why)
{
    const occlum_image *checked = &image->checked;
    struct space *space = &domain->space;
    int count = 0;
    for (const struct loaded_module *other = NULL; (other = loaded_next(domain, other));)
        count++;
    if (count == MAX_MODULES)
        return *why = "the process has 1024 modules, which is the most", -ENOMEM;
    const uint64_t to_data = PAGE + checked->data_address - checked->code_address;
    const uint64_t guard = choose_start(space, to_data + checked->data_size);
    if (!guard)
        return *why = "no free range of the process's addresses is large enough", -ENOMEM;

    struct loaded_module *loaded;
    const uint64_t bias = guard + PAGE - checked->code_address;
    int error = record_new(&loaded, space, image, bias, ++domain->last_serial, name);
    if (error)
        return error;
    code_make_live(domain);
    *placement = (struct placement){bias, guard + PAGE, loaded->data_end};
    const int64_t use = extents_code_use(&space->extents, guard, guard + to_data);
    if ((error = space_record(space, guard, to_data, use)) ||
        (error = place_data(space, loaded, checked)) ||
        (error = show_code(domain, &loaded->module, image)))
        discard(domain, loaded);
    return error;
}

/* The stop is for a thread whose guard has seen a label's bytes in data that lay there before. */
int loaded_add(struct domain *domain, struct image *image, const char *name,
               const _Atomic bool *given_up, struct placement *placement, const char **why)
{
    if ((*why = refusal(domain, image)))
        return -EACCES;
    if (image->sealed < 0)
        return *why = "it is larger than the host's limit on a file's size (ulimit -f)", -EFBIG;
    code_begin_change(domain);
    const int error = *given_up ? -EAGAIN : add_stopped(domain, image, name, placement, why);
    code_end_change(domain);
    return error;
}

int loaded_copy(struct domain *child, const struct domain *parent)
{
    const uint64_t distance = child->window.base - parent->window.base;
    child->last_serial = parent->last_serial;
    if (parent->last_serial) /* even with none left, as a signal's frame may name one */
        code_make_live(child);
    for (const struct loaded_module *from = NULL; (from = loaded_next(parent, from));) {
        struct loaded_module *copy;
        int error = record_new(&copy, &child->space, from->module.image,
                               from->module.bias + distance, from->module.serial, from->name);
        if (!error && (error = show_code(child, &copy->module, from->module.image)))
            record_free(&child->space, copy);
        if (error)
            return error;
    }
    return 0;
}

/* ---- Unloading ------------------------------------------------------------------------------- */

static uint64_t unless_in(const struct domain *domain, uint64_t word, const void *range)
{
    const struct code_range *code = range;
    (void)domain;
    return word >= code->start && word < code->end ? 0 : word;
}

/* Once the code cannot run, nothing fails. Dead words go too: a thread can point %rsp at any. */
static int remove_stopped(struct domain *domain, uint64_t start)
{
    struct loaded_module *loaded = loaded_next(domain, NULL);
    while (loaded && loaded->module.code.start != start)
        loaded = loaded_next(domain, loaded);
    if (!loaded)
        return -EINVAL;
    const int error = platform_protect(start, loaded->module.code.end - start, PROT_NONE);
    if (error)
        return error;
    mutex_lock(&domain->code_lock);
    code_unlink(domain, &loaded->module);
    mutex_unlock(&domain->code_lock);
    control_rewrite(domain, unless_in, &loaded->module.code);
    discard(domain, loaded);
    return 0;
}

int loaded_remove(struct domain *domain, uint64_t start, const _Atomic bool *given_up)
{
    code_begin_change(domain);
    const int error = *given_up ? -EAGAIN : remove_stopped(domain, start);
    code_end_change(domain);
    return error;
}
