/* Opening, committing and closing an image, and all that efs/ asks of the host. */
#include "fs/encrypted/volume.h"

#include "base/time.h"
#include "fs/encrypted/mirror.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define COMMIT_INTERVAL (5 * SECOND)

_Static_assert((int)OCCLUM_FS_KEY_SIZE == EFS_KEY_SIZE, "the public header's");
_Static_assert((int)OCCLUM_FS_ANCHOR_SIZE == EFS_ANCHOR_SIZE, "the public header's");

/* ---- The host -------------------------------------------------------------------------------- */

static long transfer(const struct volume *volume, bool writes, char *bytes, size_t size,
                     uint64_t offset)
{
    size_t done = 0;
    for (long step = 1; done < size && step; done += (size_t)step) {
        const struct iovec rest = {bytes + done, size - done};
        step = (writes ? platform_file_write : platform_file_read)(NULL, volume->handle, &rest, 1,
                                                                   (int64_t)(offset + done));
        if (step < 0)
            return step;
    }
    return (long)done;
}

static long host_read(void *volume, void *bytes, size_t size, uint64_t offset)
{
    return transfer(volume, false, bytes, size, offset);
}

static int host_write(void *volume, const void *bytes, size_t size, uint64_t offset)
{
    long done = transfer(volume, true, (char *)bytes, size, offset);
    return done < 0 ? (int)done : (size_t)done < size ? -EIO : 0;
}

static int host_sync(void *volume)
{
    return platform_file_sync(volume_of(volume)->handle, true);
}

static int64_t host_size(void *volume)
{
    struct stat status;
    int error = platform_file_stat(volume_of(volume)->handle, &status);
    return error ? error : status.st_size;
}

/* Where the host cannot reserve, zeros take up the space past the end. */
static int host_reserve(void *volume, uint64_t offset, uint64_t size)
{
    static const char zeros[EFS_BLOCK];
    int error = platform_file_allocate(volume_of(volume)->handle, 0, (int64_t)offset, (int64_t)size);
    if (error != -EOPNOTSUPP)
        return error;
    int64_t end = host_size(volume);
    for (error = end < 0 ? (int)end : 0; !error && (uint64_t)end < offset + size; end += EFS_BLOCK)
        error = host_write(volume, zeros, sizeof zeros, (uint64_t)end);
    return error;
}

/* The clock that Linux stamps files by, so that these compare with granted ones. */
static struct timespec host_now(void *volume UNUSED)
{
    return to_timespec(platform_now(CLOCK_REALTIME_COARSE));
}

static int host_load_anchor(void *volume, uint8_t anchor[EFS_ANCHOR_SIZE])
{
    const occlum_fs_image *settings = &volume_of(volume)->settings;
    return settings->load_anchor(settings->context, anchor);
}

static int host_store_anchor(void *volume, const uint8_t anchor[EFS_ANCHOR_SIZE])
{
    const occlum_fs_image *settings = &volume_of(volume)->settings;
    return settings->store_anchor(settings->context, anchor);
}

/* A program that keeps trying does not fill the log. */
void volume_say(void *context, const char *message)
{
    struct volume *volume = context;
    mutex_lock(&volume->own_mutex);
    if (volume->opening && !volume->last_said[0])
        fail(volume->opening, "%s: %s", volume->log.name, message);
    else if (!volume->opening && strncmp(volume->last_said, message, sizeof volume->last_said - 1))
        log_line(&volume->log, OCCLUM_LOG_FAULTS, "%s", message);
    snprintf(volume->last_said, sizeof volume->last_said, "%s", message);
    mutex_unlock(&volume->own_mutex);
}

/* ---- Committing ------------------------------------------------------------------------------ */

static void *commit_now_and_then(void *context)
{
    struct volume *volume = context;
    mutex_lock(&volume->own_mutex);
    while (!volume->stopping) {
        condition_wait(&volume->stop, &volume->own_mutex,
                       platform_now(CLOCK_MONOTONIC) + COMMIT_INTERVAL);
        mutex_unlock(&volume->own_mutex);
        efs_sync(volume->fs);
        mutex_lock(&volume->own_mutex);
    }
    mutex_unlock(&volume->own_mutex);
    return NULL;
}

/* Only a thread that a CPU starts takes none of the host's signals. */
void volume_will_change(struct volume *volume)
{
    if (volume->has_committer)
        return;
    mutex_lock(&volume->own_mutex);
    if (!volume->has_committer)
        volume->has_committer = platform_thread_start(&volume->committer, commit_now_and_then, volume);
    mutex_unlock(&volume->own_mutex);
}

int volume_sync(const struct mount *mount)
{
    struct volume *volume = volume_of(mount);
    int error = 0;
    mutex_lock(&volume->mutex);
    struct inode *inode = inode_hold_locked(LIST_FIRST(&volume->inodes));
    while (inode) {
        mutex_unlock(&volume->mutex);
        int failure = mirror_write_back(inode);
        error = error ? error : failure;
        mutex_lock(&volume->mutex);
        struct inode *next = inode_hold_locked(LIST_NEXT(inode, of_volume));
        inode_put_locked(inode);
        inode = next;
    }
    mutex_unlock(&volume->mutex);
    int failure = efs_sync(volume->fs);
    return failure ? failure : error ? error : volume->lost;
}

int encrypted_sync(const struct mount *mount, occlum_error *error)
{
    int problem = mount->ops == &encrypted_ops ? mount_sync(mount) : 0;
    return problem ? fail(error, "%s: not all that was written could be kept: %s",
                          volume_of(mount)->log.name, strerror(-problem))
                   : 0;
}

/* ---- Opening and closing --------------------------------------------------------------------- */

int volume_stat(const struct volume *volume, uint64_t number, struct stat *status)
{
    int error = efs_stat(volume->fs, number, status);
    status->st_dev = volume->mount.identity.device;
    return error;
}

void volume_unmount(struct mount *mount)
{
    struct volume *volume = volume_of(mount);
    mutex_lock(&volume->own_mutex);
    volume->stopping = true;
    condition_notify(&volume->stop);
    mutex_unlock(&volume->own_mutex);
    if (volume->has_committer)
        platform_thread_join(volume->committer);
    inodes_free(volume);
    efs_close(volume->fs);
    platform_file_close(volume->handle);
}

/* Returns a handle, or -1. Readers may share an image. */
static int open_locked_file(const char *path, bool read_only, occlum_error *error)
{
    struct stat status;
    int place = platform_open(path, O_PATH);
    int problem = place < 0 ? place : platform_file_stat(place, &status);
    int handle = problem                   ? problem
                 : S_ISREG(status.st_mode) ? platform_file_reopen(place, read_only ? O_RDONLY : O_RDWR)
                                           : -ENODEV;
    if (place >= 0)
        platform_file_close(place);
    if (handle < 0)
        return fail(error, "%s: %s", path,
                    handle == -ENODEV ? "an image must be a regular file" : strerror(-handle));
    if (!(problem = platform_file_lock_whole(NULL, handle, read_only ? F_RDLCK : F_WRLCK)))
        return handle;
    platform_file_close(handle);
    return fail(error, "%s: %s", path,
                problem == -EAGAIN ? "the image is in use by another loader or by occlum-fs"
                                   : strerror(-problem));
}

static int open_image(struct volume *volume, const occlum_fs_image *image, occlum_error *error)
{
    const struct efs_host host = {
        .context = volume,
        .read = host_read,
        .write = host_write,
        .sync = host_sync,
        .size = host_size,
        .reserve = host_reserve,
        .now = host_now,
        .say = volume_say,
        .load_anchor = image->load_anchor ? host_load_anchor : NULL,
        .store_anchor = image->load_anchor ? host_store_anchor : NULL,
    };
    const struct efs_key key = {.bytes = image->key ? (const void *)image->key : image->passphrase,
                                .size = image->key ? EFS_KEY_SIZE : strlen(image->passphrase),
                                .is_passphrase = !image->key};
    const struct efs_options options = {.cache = image->cache, .read_only = volume->mount.read_only};
    if ((volume->handle = open_locked_file(image->path, options.read_only, error)) < 0)
        return -1;
    volume->opening = error;
    int problem = efs_open(&volume->fs, &host, &key, &options);
    volume->opening = NULL;
    if (!problem)
        return 0;
    platform_file_close(volume->handle);
    return volume->last_said[0] ? -1 : fail(error, "%s: %s", image->path, strerror(-problem));
}

int encrypted_mount(struct mount **mount, const occlum_fs_image *image, struct log *log,
                    occlum_error *error)
{
    static const _Atomic bool never_waits_long = true;
    struct volume *volume = calloc(1, sizeof *volume);
    if (!volume)
        return fail(error, "out of memory");
    volume->mount = (struct mount){
        .ops = &encrypted_ops,
        .root = EFS_ROOT,
        .identity = {device_new(), EFS_ROOT},
        .read_only = image->flags & OCCLUM_READ_ONLY,
        .holds_programs = true,
    };
    volume->settings = *image;
    volume->log = (struct log_source){.log = log, .given_up = &never_waits_long};
    size_t length = strlen(image->path), room = sizeof volume->log.name - 1;
    strcpy(volume->log.name, image->path + (length > room ? length - room : 0));
    if (open_image(volume, image, error)) {
        free(volume);
        return -1;
    }
    *mount = &volume->mount;
    return 0;
}
