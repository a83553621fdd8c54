/* occlum-load: runs one signed program, and whatever it spawns, in this process. */
#include "foreground.h"
#include "images.h"

#include <fcntl.h>
#include <signal.h>
#include <stdbool.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

/* Static, so that it is still in use when the process exits. */
static occlum_runtime *runtime;

/* Readies the host process. */
static void prepare_process(void)
{
    /* Otherwise a file of the loader's own would become the program's standard input or output. */
    for (int fd = 0; fd < 3; fd++)
        if (fcntl(fd, F_GETFD) < 0 && open("/dev/null", O_RDWR) != fd)
            exit(EXIT_FAILED);

    struct rlimit files;
    if (!getrlimit(RLIMIT_NOFILE, &files)) {
        files.rlim_cur = files.rlim_max;
        setrlimit(RLIMIT_NOFILE, &files);
    }
}

int main(int argc, char **argv)
{
    occlum_error error = {0};
    signal(SIGXFSZ, SIG_IGN); /* a message that does not fit must not change the exit status */
    prepare_process();
    options_read(argc, argv);
    char *trust = setting_path(options.trust, options.trust->text);
    if (!(runtime = occlum_runtime_new(trust, &error)))
        setting_failed(options.trust, &error);
    free(trust);
    occlum_set_log(runtime, STDERR_FILENO, "occlum-load: ", options.log);
    images_grant(runtime);
    options_grant(runtime);

    int pid, status;
    options.launch.terminal = true;
    foreground_prepare();
    if ((pid = occlum_start(runtime, &options.launch, &error)) < 0)
        setting_failed(NULL, &error);
    if (foreground_wait(runtime, pid, &status))
        return EXIT_FAILED;
    images_finish(runtime);
    return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}
