/* two_jobs STORE CASES: starts a job that holds a terminal, and a second that looks for it. */
#include <assert.h>
#include <fcntl.h>
#include <occlum_runtime.h>
#include <signal.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

static int count_descriptors(void)
{
    int count = 0;
    for (int fd = 0; fd < 1024; fd++)
        count += fcntl(fd, F_GETFD) >= 0;
    return count;
}

int main(int argc, char **argv)
{
    occlum_error error;
    occlum_runtime *runtime = occlum_runtime_new(argv[1], &error);
    int ends[2], status;
    char text[16];
    assert(argc == 3 && runtime && !pipe(ends));

    const occlum_launch refused = {.path = argv[0], .terminal = 1};
    assert(occlum_start(runtime, &refused, &error) < 0);
    const int open_before = count_descriptors();
    assert(occlum_start(runtime, &refused, &error) < 0 && count_descriptors() == open_before);

    occlum_launch launch = {.path = argv[2], .stdio = (int[]){0, ends[1], 2}};
    launch.argv = (const char *[]){"cases", "hold_a_terminal", NULL};
    int first = occlum_start(runtime, &launch, &error);
    assert(first > 0 && read(ends[0], text, 1) == 1 && sprintf(text, "%d", first));

    launch.argv = (const char *[]){"cases", "find_no_other_job", text, NULL};
    assert(!occlum_wait(runtime, occlum_start(runtime, &launch, &error), &status) && !status);

    assert(!occlum_kill(runtime, -first, SIGTSTP) && !occlum_wait_or_stop(runtime, first, &status));
    assert(WIFSTOPPED(status) && WSTOPSIG(status) == SIGTSTP);
    occlum_runtime_free(runtime); /* which must end a stopped job too */
}
