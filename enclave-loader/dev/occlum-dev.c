/*
 * occlum-dev PATH ARGV0 [ARGUMENT]...: takes the place of a program that Linux was asked to start.
 * In a session of `occlum-run --dev` it runs it as occlum-load would. Otherwise it says what it is.
 *
 * occlum-dev --start COMMAND [ARGUMENT]...: becomes a session's command.
 */
#include "command/foreground.h"
#include "command/options.h"
#include "occlum_loader.h"
#include "session.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

enum { EXIT_NOT_FOUND = 127 }; /* a shell's */

static const char *printable(const char *text)
{
    char *copy = needed(strdup(text));
    for (char *at = copy; *at; at++)
        *at = *at >= ' ' && *at < 0x7f ? *at : '?';
    return copy;
}

static _Noreturn void explain(const char *path)
{
    fprintf(stderr,
            "%s: this program is for the Occlum sandbox, and Linux cannot start it directly.\n"
            "  To verify and run it:        occlum-run PROGRAM -- ARGUMENTS\n"
            "  To let a build run its own:  occlum-run --dev make check\n"
            "  Once it is signed:           occlum-load --trust KEY.pub PROGRAM ARGUMENTS\n",
            printable(path));
    exit(EXIT_REFUSED);
}

static _Noreturn void fail(const char *what, int status)
{
    const char *reason = strerror(errno);
    fprintf(stderr, "occlum-run: error: %s: %s\n", printable(what), reason);
    exit(status);
}

/* Starts again under the emulator, in a session that names none. */
static _Noreturn void emulate(char **words, int argc, char **argv)
{
    char *session = getenv(SESSION), *emulator = session + (words[AT_EMULATOR] - words[0]);
    const char *rest = emulator + strlen(words[AT_EMULATOR]);
    memmove(emulator, rest, strlen(rest) + 1);
    char **command = needed(calloc((size_t)argc + 4, sizeof *command));
    char *first[] = {words[AT_EMULATOR], "-cpu", "max", words[AT_RUNNER]};
    memcpy(command, first, sizeof first);
    memcpy(command + 4, argv + 1, (size_t)(argc - 1) * sizeof *argv);
    execv(command[0], command);
    fail("cannot start qemu-x86_64", EXIT_FAILED);
}

/* The program gets the environment that it would have had outside the session. */
static void leave_session(const char *library)
{
    char *list = getenv("LD_PRELOAD"), *ours = list ? strstr(list, library) : NULL;
    if (ours) {
        const char *rest = ours + strlen(library);
        rest += *rest != 0;
        memmove(ours, rest, strlen(rest) + 1);
        if (!*list)
            unsetenv("LD_PRELOAD");
    }
    unsetenv(SESSION);
}

/* The key is in no file that a grant could cover. */
static char *trust_only(const char *key)
{
    static char path[32];
    int file = memfd_create("trust", MFD_CLOEXEC);
    if (file < 0 || dprintf(file, "occlum-trust 1\nkey %s\n", key) < 0)
        fail("cannot hold the session's key", EXIT_FAILED);
    snprintf(path, sizeof path, "/proc/self/fd/%d", file);
    return path;
}

/* As occlum-load does. */
static void prepare_process(void)
{
    struct rlimit files;
    signal(SIGXFSZ, SIG_IGN);
    for (int fd = 0; fd < 3; fd++)
        if (fcntl(fd, F_GETFD) < 0 && open("/dev/null", O_RDWR) != fd)
            exit(EXIT_FAILED);
    if (!getrlimit(RLIMIT_NOFILE, &files)) {
        files.rlim_cur = files.rlim_max;
        setrlimit(RLIMIT_NOFILE, &files);
    }
}

/*
 * A grant's path had no link when it was given. An earlier program may have put one there since, so
 * the grant is of a descriptor that is seen to be at that path.
 */
static char *pinned(char *option)
{
    if (strncmp(option, "--dir=", 6))
        return option;
    const char *rest = strchrnul(option, ':');
    char *host = needed(strndup(option + 6, (size_t)(rest - option - 6))), *result, opened[32];
    int file = open(host, O_PATH | O_CLOEXEC);
    snprintf(opened, sizeof opened, "/proc/self/fd/%d", file);
    const char *real = file < 0 ? NULL : realpath(opened, NULL);
    if (!real)
        fail(host, EXIT_FAILED);
    if (strcmp(real, host)) {
        fprintf(stderr, "occlum-run: error: %s has become a link since it was granted\n",
                printable(host));
        exit(EXIT_FAILED);
    }
    return needed(asprintf(&result, "--dir=%s%s", opened, rest) < 0 ? NULL : result);
}

/* Exits if an option or a grant is wrong. */
static occlum_runtime *prepare_runtime(char **words, size_t count, char *path)
{
    prepare_process();
    char **line = needed(calloc(count, sizeof *line)), *trust = trust_only(words[AT_KEY]);
    size_t used = 0;
    line[used++] = "occlum-load";
    line[used++] = "--trust";
    line[used++] = trust;
    for (size_t i = AT_OPTIONS; i < count; i++)
        line[used++] = pinned(words[i]);
    line[used++] = "--";
    line[used++] = path;
    options_read((int)used, line);

    occlum_error error = {0};
    occlum_runtime *runtime = occlum_runtime_new(trust, &error);
    if (runtime)
        occlum_set_log(runtime, STDERR_FILENO, "occlum-load: ", options.log);
    else
        setting_failed(NULL, &error);
    options_grant(runtime);
    return runtime;
}

/* Tries the options first: a configure script would take their failure for a missing feature. */
static _Noreturn void start_session(char **words, size_t count, char **command)
{
    int status;
    void (*before)(int) = signal(SIGCHLD, SIG_DFL);
    pid_t trial = fork();
    if (!trial)
        _exit(!prepare_runtime(words, count, command[0]));
    if (trial < 0 || waitpid(trial, &status, 0) < 0)
        fail("cannot try the options", EXIT_FAILED);
    if (status)
        exit(EXIT_FAILED);
    signal(SIGCHLD, before);
    execvp(command[0], command); /* the preloaded one */
    fail(command[0], errno == ENOENT ? EXIT_NOT_FOUND : EXIT_REFUSED);
}

/* A test's harness tells a signal from an exit status. A core would be the loader's own. */
static _Noreturn void end_by(int number)
{
    sigset_t only;
    sigemptyset(&only);
    sigaddset(&only, number);
    prctl(PR_SET_DUMPABLE, 0);
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    signal(number, SIG_DFL);
    sigprocmask(SIG_UNBLOCK, &only, NULL);
    raise(number);
    _exit(128 + number);
}

int main(int argc, char **argv)
{
    if (argc < 3) {
        fputs("occlum-dev is a part of `occlum-run --dev`. Try 'occlum-run --help'.\n", stderr);
        return EXIT_FAILED;
    }
    char *session = needed(strdup(getenv(SESSION) ? getenv(SESSION) : ""));
    size_t room = strlen(session) + 2;
    char **words = needed(calloc(room, sizeof *words));
    size_t count = session_split(session, words, room);
    if (count < AT_OPTIONS || strcmp(words[AT_VERSION], SESSION_VERSION))
        explain(argv[1]);
    if (!strcmp(argv[1], "--start"))
        start_session(words, count, argv + 2);
    if (*words[AT_EMULATOR] && profile_of(argv[1]) == OCCLUM_PROFILE_MPX)
        emulate(words, argc, argv);

    if (access(words[AT_FOLDER], X_OK))
        fail("the command of `occlum-run --dev` has ended, and its folder with it", EXIT_FAILED);
    occlum_runtime *runtime = prepare_runtime(words, count, argv[1]);
    signatures_open(words[AT_FOLDER], argv[1]);
    leave_session(words[AT_PRELOAD]);
    options.launch.argv = (const char *const *)argv + 2;
    options.launch.envp = (const char *const *)environ;
    options.launch.terminal = 1;

    occlum_error error = {0};
    int pid, status;
    foreground_prepare();
    if ((pid = occlum_start(runtime, &options.launch, &error)) < 0 && signatures_denied())
        return EXIT_REFUSED;
    if (pid < 0)
        setting_failed(NULL, &error);
    if (foreground_wait(runtime, pid, &status))
        return EXIT_FAILED;
    if (WIFSIGNALED(status))
        end_by(WTERMSIG(status));
    return WEXITSTATUS(status);
}
