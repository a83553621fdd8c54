/*
 * A host for test_built_in.py, linked with the runtime's own objects.
 *
 *   memory_host root TRUST PROGRAM ARGUMENT...   its whole view is a tree in memory
 *   memory_host jobs TRUST PROGRAM ARGUMENT...   starts it twice, with . as /work
 */
#include "fs/memory/memory.h"
#include "process/runtime.h"

#include <assert.h>

static void mount_memory_as_root(occlum_runtime *runtime)
{
    struct mount *root;
    mounts_free(&runtime->mounts);
    assert(!mounts_init(&runtime->mounts) && !memory_mount(&root, &(enum tree){OPEN_TREE}));
    assert(!mounts_add(&runtime->mounts, "", root));
}

int main(int argc, const char **argv)
{
    occlum_error error;
    occlum_runtime *runtime = occlum_runtime_new(argv[2], &error);
    occlum_launch launch = {.path = argv[3], .argv = argv + 3};
    int status, pids[2], input[2], output[2], jobs = strcmp(argv[1], "root") ? 2 : 1;
    assert(argc > 3 && runtime && !pipe(input) && !pipe(output));
    const int stdio[] = {input[0], output[1], 2};
    if (jobs == 1)
        mount_memory_as_root(runtime);
    else
        assert(!occlum_grant_directory(runtime, ".", "/work", 0, &error));
    launch.stdio = jobs == 1 ? NULL : stdio;
    for (int i = 0; i < jobs; i++) { /* each writes a byte once it is ready, and may then read */
        assert((pids[i] = occlum_start(runtime, &launch, &error)) > 0);
        assert(jobs == 1 || poll(&(struct pollfd){output[0], POLLIN, 0}, 1, 300000) == 1);
        assert(jobs == 1 || read(output[0], &(char){0}, 1) == 1);
    }
    close(input[1]);
    for (int i = 0; i < jobs; i++)
        assert(!occlum_wait(runtime, pids[i], &status) && !status);

    runtime_lock(runtime);
    while (runtime->running)
        condition_wait(&runtime->process_ended, &runtime->lock, NEVER);
    runtime_unlock(runtime);
    assert(!quota_used(runtime->quota, MEMORY) && !quota_used(runtime->quota, HOST_FILES));
    occlum_runtime_free(runtime);
}
