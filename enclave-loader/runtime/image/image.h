/* A program whose signature has been checked: the loader's duty 1. It belongs to no one domain. */
#ifndef IMAGE_IMAGE_H
#define IMAGE_IMAGE_H

#include "base/quota.h"
#include "image/trust.h"

struct image {
    struct snapshot file;
    occlum_image checked; /* its approval has the policy's version and profile, as signed */
    bool needs_vault;
    occlum_pieces pieces;
    void *table; /* their storage, or NULL if it has none. It lasts as long as the sealed copy. */
    int sealed; /* the placed code, then the data, for domains to share; negative if each copies */
    _Atomic int references; /* those who may read the file's bytes: the cache, and who places it */
    _Atomic int keepers;    /* those who need only the sealed copy, and one for all references */
    _Atomic uint64_t starts;
    _Atomic int shape; /* of the sealed copy's pages */
    struct image *next;

    struct mutex lock; /* guards the rest */
    long users;
    struct quota *payer;
};

static inline bool image_is_mpx(const struct image *image)
{
    return image->checked.approval.profile == OCCLUM_PROFILE_MPX;
}

/* Reads at most `limit` bytes. A failure may set *why, and is -EACCES for a refusal. */
int image_new(struct image **image, const struct trust *trust, struct origin file, size_t limit,
              const char **why);
void image_put(struct image *image);
extern const char image_mpx_unenforced[]; /* one such reason */

/* These hold the sealed copy, but not the file, which a program can pad to any size. */
struct image *image_keep(struct image *image);
void image_release(struct image *image);

/*
 * Keeps it for a domain that may fork. While it has such users, the first one's quota is charged
 * for its open file. Returns NULL if there is no room for that.
 */
struct image *image_use(struct image *image, struct quota *quota);
void image_end_use(struct image *image);

/* Counts a start. The pages of a program that starts often are made quicker to map. */
void image_note_start(struct image *image);

/* The memory that the sealed copy and the table take, which no later start will add to. */
uint64_t image_fix_size(struct image *image);

/* Writes the code, and the initialised data over zeros. */
bool image_copy(const struct image *image, uint32_t label_id, uint8_t *code, uint8_t *data);

#endif
