/*
 * Encrypted file systems for the runtime of occlum_runtime.h. `occlum-fs` makes their images.
 * A host that calls these links libocclum-fs.a, which holds the whole runtime too, in place of
 * libocclum-loader.a: `pkg-config --cflags --libs occlum-fs`.
 *
 *     occlum_fs_image image = {.path = "data.img", .guest = "/data", .key = sealing_key};
 *     occlum_grant_image(runtime, &image, &error);
 *     ...
 *     occlum_sync_images(runtime, &error);
 *     occlum_runtime_free(runtime);
 */
#ifndef OCCLUM_FS_H
#define OCCLUM_FS_H

#include "occlum_runtime.h"

#ifdef __cplusplus
extern "C" {
#endif

enum { OCCLUM_FS_KEY_SIZE = 32, OCCLUM_FS_ANCHOR_SIZE = 40 };

/* Zero every field that you do not set: zero means the default, in future fields too. */
typedef struct occlum_fs_image {
    const char *path;   /* in the host's file system */
    const char *guest;  /* where all processes see it */
    const uint8_t *key; /* OCCLUM_FS_KEY_SIZE bytes, which you may wipe after the call */
    const char *passphrase; /* in place of a key, for an image that was made with one */
    unsigned flags;     /* 0 or OCCLUM_READ_ONLY */
    uint64_t cache;     /* bytes; default 64 MiB, and at least 1 MiB */

    /*
     * Both or neither: a place for OCCLUM_FS_ANCHOR_SIZE bytes that cannot be rolled back with the
     * image. They return 0 or a negative errno, which is -ENOENT if nothing is stored. `store_anchor`
     * must be atomic and durable. It follows each commit, on any thread, until the runtime is freed.
     */
    int (*load_anchor)(void *context, uint8_t *anchor);
    int (*store_anchor)(void *context, const uint8_t *anchor);
    void *context;

    uint64_t reserved[4];
} occlum_fs_image;

/*
 * Opens and locks the image, and mounts it. Like any grant it comes before the first start. From
 * then on, occlum_start looks for an absolute path in the images first, and then on the host.
 * Damage that is found later goes to the log, with the faults.
 */
int occlum_grant_image(occlum_runtime *runtime, const occlum_fs_image *image, occlum_error *error);

/*
 * Commits all that programs have written, through mappings too. occlum_runtime_free does the same,
 * but cannot return a failure. It is thread-safe.
 */
int occlum_sync_images(occlum_runtime *runtime, occlum_error *error);

#ifdef __cplusplus
}
#endif
#endif
