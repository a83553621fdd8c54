/* Admission: the trust store, the signature check, and the cache of images that passed it. */
#include "domain/domain.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum { CACHED_IMAGES = 64, CACHED_BYTES = 512 << 20, ALWAYS_COMPARE = 128 << 10, LARGE = 4 << 20 };

/* Whether the file system's clock, which ticks coarsely, has moved on since the last change. */
static bool has_settled(const struct stat *status)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    if (now.tv_sec - 3 > status->st_ctim.tv_sec)
        return true;
    if (now.tv_sec < status->st_ctim.tv_sec || status->st_ctim.tv_nsec == 0)
        return false;
    return (now.tv_sec - status->st_ctim.tv_sec) * 1000000000 + now.tv_nsec -
               status->st_ctim.tv_nsec >
           50000000;
}

/* Reads to the end, or to one byte past `limit`, which the core then refuses. */
static int snapshot_take(struct snapshot *snapshot, int file, size_t limit)
{
    *snapshot = (struct snapshot){0};
    if (fstat(file, &snapshot->status))
        return -errno;
    if ((uint64_t)snapshot->status.st_size > limit)
        return -EFBIG;
    snapshot->settled = has_settled(&snapshot->status);
    for (size_t capacity = 0; snapshot->size <= limit;) {
        if (snapshot->size == capacity) {
            capacity = capacity ? 2 * capacity : (size_t)snapshot->status.st_size + PAGE;
            uint8_t *bytes = realloc(snapshot->bytes, capacity);
            if (!bytes)
                return -ENOMEM;
            snapshot->bytes = bytes;
        }
        ssize_t got = read(file, snapshot->bytes + snapshot->size, capacity - snapshot->size);
        if (got == 0)
            return 0;
        if (got < 0 && errno != EINTR)
            return -errno;
        snapshot->size += got < 0 ? 0 : (size_t)got;
    }
    return -EFBIG;
}

static bool same_status(const struct stat *a, const struct stat *b)
{
    return S_ISREG(a->st_mode) && a->st_dev == b->st_dev && a->st_ino == b->st_ino &&
           a->st_size == b->st_size && !memcmp(&a->st_ctim, &b->st_ctim, sizeof a->st_ctim) &&
           !memcmp(&a->st_mtim, &b->st_mtim, sizeof a->st_mtim);
}

/* Timestamps alone decide only for a large file that was at rest when it was last compared. */
static bool snapshot_matches(struct snapshot *snapshot, int file, const struct stat *status,
                             bool compare)
{
    if (!same_status(&snapshot->status, status) || snapshot->size != (size_t)status->st_size)
        return false;
    if (snapshot->settled && !compare && snapshot->size > ALWAYS_COMPARE)
        return true;
    bool settled = has_settled(status);
    uint8_t chunk[32 << 10];
    for (size_t at = 0; at < snapshot->size;) {
        size_t rest = snapshot->size - at;
        ssize_t got = pread(file, chunk, rest < sizeof chunk ? rest : sizeof chunk, (off_t)at);
        if (got <= 0 || memcmp(chunk, snapshot->bytes + at, (size_t)got))
            return false;
        at += (size_t)got;
    }
    snapshot->settled = settled;
    return true;
}

static void store_clear(struct trust_store *store)
{
    free(store->file.bytes);
    free(store->entries);
    *store = (struct trust_store){0};
}

static int store_read(struct trust_store *store, const occlum_crypto *crypto, int file,
                      const char **why, size_t *line)
{
    int error = snapshot_take(&store->file, file, OCCLUM_MAX_TRUST_SIZE);
    if (error == -EFBIG)
        *why = occlum_status_message(OCCLUM_ERR_TRUST_TOO_LARGE);
    size_t capacity = OCCLUM_TRUST_CAPACITY(store->file.size);
    if (!error && !(store->entries = calloc(capacity, sizeof *store->entries)))
        error = -ENOMEM;
    if (!error) {
        occlum_status status = occlum_trust_parse(&store->trust, crypto, store->file.bytes,
                                                  store->file.size, store->entries, capacity, line);
        if (status != OCCLUM_OK) {
            *why = occlum_status_message(status);
            error = -EINVAL;
        }
    }
    if (error)
        store_clear(store);
    return error;
}

int admission_init(struct admission *admission, const char *path, const char **why, size_t *line)
{
    *admission = (struct admission){.lock = {{0}},
                                    .large_file = {{0}}};
    if (occlum_sodium_crypto(&admission->crypto) != OCCLUM_OK) {
        *why = "libsodium cannot be initialised";
        return -EIO;
    }
    int file = open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY);
    if (file < 0)
        return -errno;
    int error = store_read(&admission->first, &admission->crypto, file, why, line);
    close(file);
    if (error || !S_ISREG(admission->first.file.status.st_mode))
        return error;

    /* Made absolute but not resolved: a store may be replaced by moving a symbolic link. */
    char *cwd = path[0] == '/' ? strdup("") : getcwd(NULL, 0);
    if (cwd && (admission->trust_path = malloc(strlen(cwd) + strlen(path) + 2)))
        strcpy(stpcpy(stpcpy(admission->trust_path, cwd), "/"), path);
    free(cwd);
    return admission->trust_path ? 0 : -ENOMEM;
}

void admission_destroy(struct admission *admission)
{
    while (admission->images) {
        struct image *image = admission->images;
        admission->images = image->next;
        image_put(image);
    }
    store_clear(&admission->first);
    store_clear(&admission->latest);
    free(admission->trust_path);
}

/*
 * A program must satisfy the store as it was at the start and as it is now. So a revocation takes
 * effect at the next spawn, while a process that can write to the store cannot add its own key.
 */
static int still_trusted(struct admission *admission, const struct image *image, const char **why)
{
    if (!admission->trust_path)
        return 0;
    struct trust_store *latest = &admission->latest;
    struct stat status;
    int file = open(admission->trust_path, O_RDONLY | O_CLOEXEC | O_NOCTTY | O_NONBLOCK);
    int error = file < 0 || fstat(file, &status) ? -errno : 0;

    mutex_lock(&admission->lock);
    if (!error && !snapshot_matches(&latest->file, file, &status, true)) {
        store_clear(latest);
        error = store_read(latest, &admission->crypto, file, why, &(size_t){0});
    }
    occlum_status verdict = occlum_trust_allows(&latest->trust, &image->checked.approval);
    mutex_unlock(&admission->lock);

    if (file >= 0)
        close(file);
    if (!error && verdict == OCCLUM_OK)
        return 0;
    *why = error ? "the trust store can no longer be read" : occlum_status_message(verdict);
    return -EACCES;
}

void image_put(struct image *image)
{
    if (--image->references)
        return;
    if (image->sealed >= 0)
        close(image->sealed);
    free(image->file.bytes);
    free(image);
}

static bool place_shared(uint8_t *bytes, const void *argument)
{
    const occlum_image *image = argument;
    if (occlum_place_code(image, 0, bytes, image->code_size) != OCCLUM_OK)
        return false;
    /* Where mpx domains can live alongside, gs code must not hold their labels. No ID is 0. */
    const uint32_t magic = OCCLUM_LABEL_MAGIC;
    uint8_t *end = bytes + image->code_used, *at = platform_enforces_mpx() ? bytes : end;
    for (; end - at >= 8 && (at = memmem(at, (size_t)(end - at) - 4, &magic, 4)); at += 8)
        memset(at + 4, 0, 4);
    return occlum_place_data(image, bytes + image->code_size, image->data_initialized) == OCCLUM_OK;
}

static int image_check(struct admission *admission, struct image *image, int file, size_t limit,
                       const char **why)
{
    occlum_image *checked = &image->checked;
    int error = snapshot_take(&image->file, file, limit);
    if (error && error != -EFBIG)
        return error;
    occlum_status status = error
                               ? OCCLUM_ERR_TOO_LARGE
                               : occlum_check(checked, &admission->crypto, &admission->first.trust,
                                              image->file.bytes, image->file.size);
    if (status != OCCLUM_OK) {
        *why = occlum_status_message(status);
        return status < OCCLUM_ERR_TOO_LARGE ? -EIO : -EACCES;
    }
    if (checked->approval.profile == OCCLUM_PROFILE_GS) {
        image->sealed =
            platform_seal(checked->code_size + checked->data_initialized, place_shared, checked);
        return image->sealed < 0 ? image->sealed : 0;
    }
    if (!platform_enforces_mpx())
        *why =
            "this CPU does not enforce MPX bound checks, so an mpx program would run unconfined; "
            "rebuild it with --profile=gs, or run the loader under qemu-x86_64 -cpu max";
    return platform_enforces_mpx() ? 0 : -EACCES;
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

void admission_distrust_timestamps(struct admission *admission, int file)
{
    struct stat status;
    if (!fstat(file, &status))
        admission->mapped[status.st_ino % sizeof admission->mapped] = true;
}

static struct image *cache_find(struct admission *admission, int file, const struct stat *status)
{
    mutex_lock(&admission->lock);
    struct image *image = admission->images;
    while (image && !same_status(&image->file.status, status))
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

int image_get(struct admission *admission, int file, const _Atomic bool *given_up,
              struct image **result, const char **why)
{
    int error = 0;
    struct stat status;
    if (fstat(file, &status))
        return -errno;
    struct image *image = cache_find(admission, file, &status);
    if (!image) {
        if (!(image = calloc(1, sizeof *image)))
            return -ENOMEM;
        image->references = 1;
        image->sealed = -1;
        size_t limit = S_ISREG(status.st_mode) && status.st_size < OCCLUM_MAX_FILE_SIZE
                           ? (size_t)status.st_size
                           : OCCLUM_MAX_FILE_SIZE;
        if (status.st_size > LARGE)
            mutex_lock(&admission->large_file);
        error = *given_up ? -EAGAIN : image_check(admission, image, file, limit, why);
        if (status.st_size > LARGE)
            mutex_unlock(&admission->large_file);
    }
    if (!error)
        error = still_trusted(admission, image, why);
    if (error) {
        image_put(image);
        return error;
    }
    cache_promote(admission, image);
    *result = image;
    return 0;
}
