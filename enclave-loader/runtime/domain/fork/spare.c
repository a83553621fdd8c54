/*
 * Windows of forks that have ended, for the next fork of the same program. That needs the same
 * offsets, so the mappings and their pages can stay, which saves nearly all of a small fork's cost.
 *
 * A spare holds nothing of its last domain: each page is as if it had just been mapped. No quota
 * pays for it, so there are few, and they are small.
 */
#include "domain/fork/fork.h"
#include "domain/fork/written.h"

#include <stdlib.h>
#include <string.h>

enum { MAX_SPARES = 6, MAX_EXTENTS = 64 };

/* A domain and all that were forked from it. They have one image, at one offset. */
struct lineage {
    _Atomic long domains;
    struct image *image; /* kept */
};

static struct mutex lock; /* guards these, and the making of a lineage */
static struct spare *spares[MAX_SPARES]; /* the newest first */

void spare_free(struct spare *spare, bool with_window)
{
    if (spare && with_window)
        window_close(&spare->window);
    if (spare)
        free(spare->extents.list);
    free(spare);
}

struct spare *spare_take(const struct lineage *lineage)
{
    struct spare *found = NULL;
    mutex_lock(&lock);
    for (int i = 0; i < MAX_SPARES; i++) {
        if (!found && spares[i] && spares[i]->lineage == lineage)
            found = spares[i];
        if (found)
            spares[i] = i + 1 < MAX_SPARES ? spares[i + 1] : NULL;
    }
    mutex_unlock(&lock);
    return found;
}

struct lineage *lineage_join(struct domain *parent)
{
    mutex_lock(&lock);
    if (!parent->lineage && (parent->lineage = malloc(sizeof *parent->lineage)))
        *parent->lineage = (struct lineage){1, image_keep(parent->program.image)};
    struct lineage *lineage = parent->lineage;
    if (lineage)
        lineage->domains++;
    mutex_unlock(&lock);
    return lineage;
}

/* Private zeros, or the image's data in its first place, and not locked. No module's code. */
static bool is_plain(int64_t use)
{
    const int allowed = READ_WRITE | KIND_UNCHARGED | (use & KIND_IMAGE ? KIND_IMAGE : KIND_APART);
    return use < 0 ? !use_is_code(use) : !(use & KIND & ~allowed);
}

bool spare_has(const struct spare *spare, uint64_t start, uint64_t end, int64_t *use)
{
    const size_t i = extent_at(&spare->extents, start);
    const int64_t old = spare->extents.list[i].use, seen = READ_WRITE | KIND_IMAGE;
    if (end > extent_end(&spare->extents, i) || !is_plain(*use))
        return false;
    if (*use < 0 || old < 0)
        return *use < 0 && old < 0;
    if ((*use & seen) != (old & seen))
        return false;
    *use |= old & KIND_APART;
    return true;
}

static bool reread(const struct domain *domain, struct page_run run)
{
    const struct image *image = domain->lineage->image;
    const uint64_t offset = image->checked.code_size + (run.start - domain->space.extents.start);
    struct iovec pages = {(void *)run.start, run.end - run.start};
    return platform_file_read(NULL, image->sealed, &pages, 1, (int64_t)offset) ==
           (long)(run.end - run.start);
}

/* Undoes the writes in place. It fails if the pages are too many, or are not writable now. */
static bool wipe_extent(const struct domain *domain, struct written *walk, size_t index,
                        uint64_t *room)
{
    const struct extent *extent = &domain->space.extents.list[index];
    written_go_to(walk, index);
    for (struct page_run run; written_next(walk, &run);) {
        if (!(extent->use & PROT_WRITE) || run.end - run.start > *room)
            return false;
        *room -= run.end - run.start;
        if (!(extent->use & KIND_IMAGE))
            memset((void *)run.start, 0, run.end - run.start);
        else if (!reread(domain, run))
            return false;
    }
    return !walk->error;
}

static bool wipe(struct domain *domain)
{
    struct extents *extents = &domain->space.extents;
    struct written walk = {.extents = extents};
    uint64_t room = SPARE_BYTES;
    for (size_t i = 0; i < extents->count; i++) {
        struct extent *extent = &extents->list[i];
        if (is_plain(extent->use) &&
            (!extent_may_be_written(extents, i) || wipe_extent(domain, &walk, i, &room)))
            continue;
        if (platform_map_zero(extent->start, extent_end(extents, i) - extent->start, PROT_NONE))
            return false;
        extent->use = USE_FREE;
    }
    return !window_renew(&domain->window);
}

static bool keep(struct domain *domain)
{
    struct extents *extents = &domain->space.extents;
    struct spare *spare = NULL;
    if (extents->count > MAX_EXTENTS || extents->hid_pages || domain->window.vault ||
        domain->lineage->image->sealed < 0 || platform_limits_addresses() ||
        !(spare = malloc(sizeof *spare)) || !wipe(domain)) {
        free(spare);
        return false;
    }
    *spare = (struct spare){domain->lineage, domain->window, *extents};
    extents->list = NULL;
    mutex_lock(&lock);
    struct spare *oldest = spares[MAX_SPARES - 1];
    memmove(spares + 1, spares, (MAX_SPARES - 1) * sizeof *spares);
    spares[0] = spare;
    mutex_unlock(&lock);
    spare_free(oldest, true);
    return true;
}

bool lineage_leave(struct domain *domain)
{
    struct lineage *lineage = domain->lineage;
    const bool kept = lineage->domains > 1 && keep(domain);
    if (--lineage->domains)
        return kept;
    for (struct spare *spare; (spare = spare_take(lineage));)
        spare_free(spare, true);
    image_release(lineage->image);
    free(lineage);
    return kept;
}
