/* The public functions of occlum_fs.h. Only libocclum-fs.a has them. */
#include "efs/efs.h"
#include "fs/encrypted/encrypted.h"
#include "grants.h"
#include "process/runtime.h"

#include <string.h>

static const char *fault_of(const occlum_runtime *runtime, const occlum_fs_image *image)
{
    static const uint64_t zeros[sizeof image->reserved / sizeof *image->reserved];
    if (runtime->started || (image->flags & ~(unsigned)OCCLUM_READ_ONLY) ||
        memcmp(image->reserved, zeros, sizeof zeros))
        return "a grant needs known flags, and must come before any start";
    if (!image->guest || image->guest[0] != '/')
        return "the path that programs see must start with /";
    if (image->cache && image->cache < EFS_MIN_CACHE)
        return "the cache must be at least 1M";
    if (!image->load_anchor != !image->store_anchor)
        return "an anchor needs both of its functions";
    return !image->key != !image->passphrase ? NULL : "an image needs either its key or its passphrase";
}

int occlum_grant_image(occlum_runtime *runtime, const occlum_fs_image *image, occlum_error *error)
{
    struct mount *mount;
    if (!image->path)
        return fail(error, "no image was named");
    const char *fault = fault_of(runtime, image);
    if (fault)
        return fail(error, "%s: %s", image->path, fault);
    if (encrypted_mount(&mount, image, &runtime->log, error))
        return -1;
    return grants_add(&runtime->mounts, image->guest, mount, error);
}

int occlum_sync_images(occlum_runtime *runtime, occlum_error *error)
{
    int result = 0;
    for (const struct mount *mount = runtime->mounts.list; mount; mount = mount->next)
        result |= encrypted_sync(mount, error);
    return result;
}
