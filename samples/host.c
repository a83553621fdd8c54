/*
 * A host that embeds the loader and runs two programs at once, each in its own domain, with the
 * first one's output as the second one's input.
 *
 *     cc host.c $(pkg-config --cflags --libs occlum-loader) -o host
 *     ./host release.pub first.signed second.signed
 */
#include <occlum_runtime.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

int main(int argc, char **argv)
{
    int ends[2], pids[2], failed = 0;
    if (argc != 4 || pipe(ends)) {
        fputs("usage: host TRUST FIRST SECOND\n", stderr);
        return 2;
    }
    const int stdio[2][3] = {{0, ends[1], 2}, {ends[0], 1, 2}};

    occlum_error error;
    occlum_runtime *runtime = occlum_runtime_new(argv[1], &error);
    for (int i = 0; i < 2; i++) {
        occlum_launch launch = {.path = argv[2 + i], .stdio = stdio[i], .memory = 64 << 20};
        if (!runtime || (pids[i] = occlum_start(runtime, &launch, &error)) < 0) {
            fprintf(stderr, "host: %s\n", error.message);
            occlum_runtime_free(runtime);
            return 2;
        }
    }
    close(ends[0]);
    close(ends[1]);

    for (int i = 0, status; i < 2 && !occlum_wait(runtime, pids[i], &status); i++) {
        if (WIFEXITED(status))
            fprintf(stderr, "%s: exit status %d\n", argv[2 + i], WEXITSTATUS(status));
        else
            fprintf(stderr, "%s: signal %d\n", argv[2 + i], WTERMSIG(status));
        failed |= status != 0;
    }
    occlum_runtime_free(runtime);
    return failed;
}
