#include "image/trust.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

static void store_clear(struct trust_store *store)
{
    free(store->file.bytes);
    free(store->entries);
    *store = (struct trust_store){0};
}

static int store_read(struct trust_store *store, const occlum_crypto *crypto, int file,
                      const char **why, size_t *line)
{
    int error = snapshot_take(&store->file, on_host(file), OCCLUM_MAX_TRUST_SIZE);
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

int trust_init(struct trust *trust, const char *path, const char **why, size_t *line)
{
    if (occlum_sodium_crypto(&trust->crypto) != OCCLUM_OK) {
        *why = "libsodium cannot be initialised";
        return -EIO;
    }
    int file = platform_open(path, 0);
    if (file < 0)
        return file;
    int error = store_read(&trust->first, &trust->crypto, file, why, line);
    platform_file_close(file);
    if (error || !S_ISREG(trust->first.file.status.st_mode))
        return error;

    /* Made absolute but not resolved: a store may be replaced by moving a symbolic link. */
    char cwd[PATH_MAX] = "";
    if (path[0] != '/' && (error = platform_path_current(cwd)) < 0)
        return error;
    if (!(trust->path = malloc(strlen(cwd) + strlen(path) + 2)))
        return -ENOMEM;
    strcpy(stpcpy(stpcpy(trust->path, cwd), "/"), path);
    return 0;
}

void trust_destroy(struct trust *trust)
{
    store_clear(&trust->first);
    store_clear(&trust->latest);
    free(trust->path);
}

int trust_still_allows(struct trust *trust, const occlum_approval *approval, const char **why)
{
    if (!trust->path)
        return 0;
    struct trust_store *latest = &trust->latest;
    struct stat status;
    int file = platform_open(trust->path, O_NONBLOCK);
    int error = file < 0 ? file : platform_file_stat(file, &status);

    mutex_lock(&trust->lock);
    if (!error && !snapshot_matches(&latest->file, on_host(file), &status, true)) {
        store_clear(latest);
        error = store_read(latest, &trust->crypto, file, why, &(size_t){0});
    }
    occlum_status verdict = occlum_trust_allows(&latest->trust, approval);
    mutex_unlock(&trust->lock);

    if (file >= 0)
        platform_file_close(file);
    if (!error && verdict == OCCLUM_OK)
        return 0;
    if (error == -EMFILE || error == -ENFILE || error == -ENOMEM) /* no fault of the program's */
        return error;
    *why = error ? "the trust store can no longer be read" : occlum_status_message(verdict);
    return -EACCES;
}
