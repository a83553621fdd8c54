#include "image/admission.h"

#include <errno.h>

enum { CACHED_IMAGES = 64, CACHED_BYTES = 512 << 20, LARGE = 4 << 20 };

void admission_destroy(struct admission *admission)
{
    while (admission->images) {
        struct image *image = admission->images;
        admission->images = image->next;
        image_put(image);
    }
    trust_destroy(&admission->trust);
}

/* Puts the image first. Drops other versions of its file, and what no longer fits. */
static void cache_promote(struct admission *admission, struct image *image)
{
    const struct stat *file = &image->file.status;
    size_t count = 1, bytes = image->file.size;
    image->references++;
    mutex_lock(&admission->lock);
    for (struct image **link = &admission->images, *other; (other = *link);) {
        bool same =
            other->file.status.st_dev == file->st_dev && other->file.status.st_ino == file->st_ino;
        if (same || ++count > CACHED_IMAGES || (bytes += other->file.size) > CACHED_BYTES) {
            *link = other->next;
            image_put(other);
        } else {
            link = &other->next;
        }
    }
    image->next = admission->images;
    admission->images = image;
    mutex_unlock(&admission->lock);
}

void admission_distrust_timestamps(struct admission *admission, struct origin file)
{
    struct stat status;
    if (!origin_stat(file, &status))
        admission->mapped[status.st_ino % sizeof admission->mapped] = true;
}

static struct image *cache_find(struct admission *admission, struct origin file, const struct stat *status)
{
    mutex_lock(&admission->lock);
    struct image *image = admission->images;
    while (image && !snapshot_is_of(&image->file, status))
        image = image->next;
    if (image)
        image->references++;
    mutex_unlock(&admission->lock);
    bool mapped = admission->mapped[status->st_ino % sizeof admission->mapped];
    if (!image || snapshot_matches(&image->file, file, status, mapped))
        return image;
    image_put(image);
    return NULL;
}

int admit(struct admission *admission, struct origin file, const _Atomic bool *given_up,
          struct image **result, const char **why)
{
    struct stat status;
    int error = origin_stat(file, &status);
    if (error)
        return error;
    struct image *image = cache_find(admission, file, &status);
    if (!image) {
        size_t limit = S_ISREG(status.st_mode) && status.st_size < OCCLUM_MAX_FILE_SIZE
                           ? (size_t)status.st_size
                           : OCCLUM_MAX_FILE_SIZE;
        if (status.st_size > LARGE)
            mutex_lock(&admission->large_file);
        error = *given_up ? -EAGAIN : image_new(&image, &admission->trust, file, limit, why);
        if (status.st_size > LARGE)
            mutex_unlock(&admission->large_file);
        if (error)
            return error;
    }
    if ((error = trust_still_allows(&admission->trust, &image->checked.approval, why))) {
        image_put(image);
        return error;
    }
    cache_promote(admission, image);
    image_note_start(image);
    *result = image;
    return 0;
}
