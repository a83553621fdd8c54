/* `host TRUST IMAGE PROGRAM...` supplies the key and the anchor by calls, and runs two runtimes. */
#include "occlum_fs.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static occlum_error error;
#define CHECK(condition) ((condition) ? (void)0 : (printf("%s: %s\n", #condition, error.message), exit(1)))

struct kept {
    int stores;
    uint8_t bytes[OCCLUM_FS_ANCHOR_SIZE];
};

static int load(void *context, uint8_t *anchor)
{
    const struct kept *kept = context;
    memcpy(anchor, kept->bytes, sizeof kept->bytes);
    return kept->stores ? 0 : -ENOENT;
}

static int store(void *context, const uint8_t *anchor)
{
    struct kept *kept = context;
    memcpy(kept->bytes, anchor, sizeof kept->bytes);
    kept->stores++;
    return 0;
}

static int refuses(occlum_runtime *runtime, occlum_fs_image image, const char *why)
{
    return occlum_grant_image(runtime, &image, &error) && strstr(error.message, why);
}

int main(int argc, const char **argv)
{
    static struct kept kept;
    uint8_t key[OCCLUM_FS_KEY_SIZE];
    const occlum_fs_image image = {.path = argv[2], .guest = "/data", .key = key,
                                   .load_anchor = load, .store_anchor = store, .context = &kept};
    for (int round = 0, status; argc > 3 && round < 2; round++) {
        occlum_runtime *runtime = occlum_runtime_new(argv[1], &error);
        int stores = kept.stores;
        memset(key, 0xaa, sizeof key);
        CHECK(refuses(runtime, (occlum_fs_image){0}, "no image"));
        CHECK(refuses(runtime, (occlum_fs_image){.path = argv[2], .guest = "/data"}, "its key"));
        CHECK(refuses(runtime, (occlum_fs_image){.path = argv[2], .key = key}, "must start with /"));
        CHECK(!occlum_grant_image(runtime, &image, &error) && refuses(runtime, image, "in use"));
        memset(key, 0, sizeof key);
        int pid = occlum_start(runtime, &(occlum_launch){.path = argv[3], .argv = argv + 3}, &error);
        CHECK(pid > 0 && !occlum_wait(runtime, pid, &status) && !status);
        CHECK(refuses(runtime, image, "before any start"));
        CHECK(round || (!occlum_sync_images(runtime, &error) && kept.stores > stores));
        occlum_runtime_free(runtime);
        CHECK(kept.stores > stores);
    }
}
