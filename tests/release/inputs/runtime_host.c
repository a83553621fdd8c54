/* Calls all of occlum_runtime.h, and prints what it gets. */
#include <occlum_runtime.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

static occlum_runtime *runtime;
static occlum_error error;

static void run(const char *name, occlum_launch launch, int signal)
{
    int status = -1, pid = occlum_start(runtime, &launch, &error);
    if (pid < 0) {
        printf("%s: refused %d\n", name, error.refused != 0);
        return;
    }
    int killed = signal ? occlum_kill(runtime, pid, signal) : 0;
    int waited = occlum_wait(runtime, pid, &status);
    printf("%s: %d %d status %#x\n", name, killed, waited, status);
}

int main(void)
{
    int log[2], input[2], status;
    char line[8] = "";
    setvbuf(stdout, NULL, _IONBF, 0);
    printf("no store: %d\n", !occlum_runtime_new("absent", &error) && !error.refused);
    if (pipe(log) || pipe(input) || !(runtime = occlum_runtime_new("release.pub", &error)))
        return 1;
    printf("%d ", occlum_grant_directory(runtime, ".", "/d", OCCLUM_READ_ONLY, &error));
    printf("%d ", occlum_grant_directory(runtime, "absent", NULL, 0, &error));
    printf("%d ", occlum_grant_listen(runtime, "127.0.0.1:1", &error));
    printf("%d ", occlum_grant_connect(runtime, "[::1]:1", &error));
    printf("%d\n", occlum_grant_connect(runtime, "nonsense", &error));
    occlum_set_log(runtime, log[1], "prefix", OCCLUM_LOG_FAULTS | OCCLUM_LOG_CALLS);

    run("defaults", (occlum_launch){.path = "hello.signed"}, 0);
    run("every field",
        (occlum_launch){.path = "status.signed",
                        .argv = (const char *const[]){"status", "7", "/d/passphrase", NULL},
                        .envp = (const char *const[]){"WORD=word", NULL},
                        .stdio = (const int[]){-1, 1, 2},
                        .memory = 16 << 20, .total_memory = 64 << 20, .stack = 1 << 20,
                        .processes = 1, .threads = 1, .descriptors = 4},
        0);
    run("killed", (occlum_launch){.path = "reader.signed", .stdio = (const int[]){input[0], 1, 2}},
        SIGTERM);
    run("unsigned", (occlum_launch){.path = "hello.elf"}, 0);
    run("absent", (occlum_launch){.path = "absent"}, 0);
    printf("%d %d\n", occlum_wait(runtime, 9999, &status), occlum_kill(runtime, 9999, SIGTERM));
    printf("log: %d\n", read(log[0], line, 6) == 6 && !strcmp(line, "prefix"));
    occlum_runtime_free(runtime);
    return 0;
}
