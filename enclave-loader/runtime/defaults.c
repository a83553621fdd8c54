/* What programs see with no grant. */
#include "defaults.h"

#include "fs/memory/memory.h"
#include "proc/proc.h"
#include "terminal/devices.h"

enum { NOBODY = 65534 };

static void etc_passwd(struct text *text, const void *subject)
{
    const occlum_runtime *runtime = subject;
    text_add(text, "root:x:0:0:root:/:/bin/sh\n");
    if (runtime->uid && runtime->uid != NOBODY)
        text_add(text, "user:x:%u:%u:user:/:/bin/sh\n", runtime->uid, runtime->gid);
    text_add(text, "nobody:x:%d:%d:nobody:/nonexistent:/bin/false\n", NOBODY, NOBODY);
}

/* Programs look for the last group by either name. */
static void etc_group(struct text *text, const void *subject)
{
    const occlum_runtime *runtime = subject;
    text_add(text, "root:x:0:\n");
    if (runtime->gid && runtime->gid != NOBODY)
        text_add(text, "user:x:%u:\n", runtime->gid);
    text_add(text, "nogroup:x:%d:\nnobody:x:%d:\n", NOBODY, NOBODY);
}

static void etc_hosts(struct text *text, const void *subject UNUSED)
{
    text_add(text, "127.0.0.1 localhost occlum\n::1 localhost\n");
}

static const struct built_in {
    const char *path;
    int (*make)(struct mount **mount, const void *argument);
    const void *argument;
    enum standing standing;
} built_in[] = {
    {"/dev/null", device_mount, &null_device, OVER_GRANTS},
    {"/dev/zero", device_mount, &zero_device, OVER_GRANTS},
    {"/dev/full", device_mount, &full_device, OVER_GRANTS},
    {"/dev/random", device_mount, &random_device, OVER_GRANTS},
    {"/dev/urandom", device_mount, &urandom_device, OVER_GRANTS},
    {"/dev/tty", device_mount, &tty_device, OVER_GRANTS},
    {"/dev/ptmx", device_mount, &ptmx_device, OVER_GRANTS},
    {"/dev/pts", terminals_mount, NULL, OVER_GRANTS},
    {"/dev/fd", link_mount, "/proc/self/fd", OVER_GRANTS},
    {"/dev/stdin", link_mount, "/proc/self/fd/0", OVER_GRANTS},
    {"/dev/stdout", link_mount, "/proc/self/fd/1", OVER_GRANTS},
    {"/dev/stderr", link_mount, "/proc/self/fd/2", OVER_GRANTS},
    {"/dev/shm", memory_mount, &(const enum tree){GUARDED_TREE}, UNDER_GRANTS},
    {"/proc", proc_mount, NULL, OVER_GRANTS},
    {"/tmp", memory_mount, &(const enum tree){OPEN_TREE}, UNDER_GRANTS},
    {"/etc/passwd", text_mount, &(const struct text_source){etc_passwd}, UNDER_GRANTS},
    {"/etc/group", text_mount, &(const struct text_source){etc_group}, UNDER_GRANTS},
    {"/etc/hosts", text_mount, &(const struct text_source){etc_hosts}, UNDER_GRANTS},
};

int defaults_mount(occlum_runtime *runtime)
{
    int error = mounts_init(&runtime->mounts);
    for (size_t i = 0; i < sizeof built_in / sizeof *built_in && !error; i++) {
        struct mount *mount;
        if ((error = built_in[i].make(&mount, built_in[i].argument)))
            break;
        mount->standing = built_in[i].standing;
        mount->owner = runtime;
        error = mounts_add(&runtime->mounts, built_in[i].path, mount);
    }
    return error;
}
