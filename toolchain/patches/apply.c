/* Loads patches, and serves the calls of <occlum/patch.h>. */
#include "patches.h"

#include <errno.h>
#include <fcntl.h>

extern hidden char __occlum_code_start[];

struct attempt {
    struct dl_guest guest;
    const char *name;
    const struct description *description;
    struct occlum_patch *known, *added;
    bool is_foreign;
};

int __patch_lock(void)
{
    const int cancellation = __dl_begin_change();
    __dl_lock(&__dl_state);
    return cancellation;
}

void __patch_unlock(int cancellation)
{
    __dl_unlock(&__dl_state);
    __dl_end_change(cancellation);
}

static bool is_this_build(const unsigned char id[ID_SIZE])
{
    for (size_t i = 0; i < __dl_program.header_count; i++) {
        const Elf64_Phdr *header = &__dl_program.headers[i];
        const char *at = __occlum_code_start + header->p_vaddr, *end = at + header->p_filesz;
        while (header->p_type == PT_NOTE && at < end) {
            const Elf64_Nhdr *note = (const void *)at;
            const char *body = at + sizeof *note + round_up(note->n_namesz, 4);
            if (note->n_type == NT_GNU_BUILD_ID && note->n_descsz == ID_SIZE)
                return !memcmp(body, id, ID_SIZE);
            at = body + round_up(note->n_descsz, 4);
        }
    }
    return false;
}

static bool fits(struct attempt *attempt)
{
    const struct description *description = attempt->description;
    if (description->version != PATCH_VERSION)
        return FAIL("%s: a patch of version %d, and this program takes version %d", attempt->name,
                    description->version, PATCH_VERSION);
    if ((attempt->is_foreign = !is_this_build(description->program)))
        return FAIL("%s: made for another program, or another build of this one", attempt->name);
    const struct replacement *each = followed(&description->replacements);
    for (size_t i = 0; i < description->replacement_count; i++) {
        const struct record *record = __patch_record(each[i].index);
        if (!record || followed(&record->entry) != __occlum_code_start + each[i].entry)
            return FAIL("%s: the program has no patchable function %s", attempt->name,
                        followed(&each[i].name));
    }
    return true;
}

/*
 * Nothing of the module has run. If it was loaded before, the loader has now checked it against
 * the trust store again, and that is all that this copy was for.
 */
static int admit(struct dl_guest *guest, char *bias, const Elf64_Phdr *headers, size_t count)
{
    (void)count;
    struct attempt *attempt = (struct attempt *)guest;
    const struct query query = __dl_query("__occlum_patch");
    const Elf64_Sym *symbol = __dl_defined_in(__dl_at((uintptr_t)bias + headers->p_vaddr), &query);
    if (!symbol)
        return !FAIL("%s: not a patch; make one with occlum-cc --patch-for", attempt->name);
    struct description *description = (void *)(bias + symbol->st_value);
    attempt->description = description;
    if (!fits(attempt))
        return -1;
    for (struct occlum_patch *each = __patch_lowest(); each; each = each->above)
        if (each->is_ready && !memcmp(each->id, description->id, ID_SIZE)) {
            attempt->known = each;
            return -1;
        }
    attempt->added = __patch_add(description);
    return attempt->added ? 0 : !FAIL("%s: out of memory", attempt->name);
}

static int by_name(const void *name, const void *import)
{
    return strcmp(name, followed(&((const struct import *)import)->name));
}

static const Elf64_Sym *find(struct dl_guest *guest, const char *name)
{
    const struct description *description = ((struct attempt *)guest)->description;
    const struct import *found = bsearch(name, followed(&description->imports),
                                         description->import_count, sizeof *found, by_name);
    return found ? &found->symbol : NULL;
}

struct occlum_patch *__patch_load(const char *path, const char *name, bool *is_foreign)
{
    struct attempt attempt = {.guest = {admit, find}, .name = name};
    const int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    *is_foreign = false;
    if (fd < 0) {
        __dl_seterr("%s: %m", name);
        return NULL;
    }
    __dl_unlock(&__dl_state);
    const bool is_loaded = __dl_open_guest(fd, name, &attempt.guest);
    __dl_lock(&__dl_state);
    close(fd);
    *is_foreign = attempt.is_foreign;
    if (is_loaded) {
        attempt.added->is_ready = true;
        return attempt.added;
    }
    if (attempt.added)
        __patch_drop(attempt.added);
    return attempt.known;
}

occlum_patch *occlum_patch_apply(const char *path)
{
    const int cancellation = __patch_lock();
    struct occlum_patch *patch = __patch_load(path, path, &(bool){0});
    const bool done = patch && (!patch->is_applied || FAIL("%s: " APPLIED_ALREADY, path)) &&
                      (__patch_switch(patch, NULL) || FAIL("%s: out of memory", path));
    __patch_unlock(cancellation);
    return done ? patch : NULL;
}

int occlum_patch_revert(occlum_patch *patch)
{
    const int cancellation = __patch_lock();
    const struct occlum_patch *found = __patch_lowest();
    while (found && (found != patch || !found->is_applied || found->file))
        found = found->above;
    const bool done = (found || FAIL("the program has not applied this patch")) &&
                      (__patch_switch(NULL, patch) || FAIL("out of memory"));
    __patch_unlock(cancellation);
    return done ? 0 : -1;
}

/* These objects are linked after the program's own, so its constructors have run. */
__attribute__((constructor)) static void start(void)
{
    const int saved = errno;
    __patch_watch();
    errno = saved;
}
