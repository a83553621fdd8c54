#include "keys/external.h"
#include "keys/problem.h"

#include <errno.h>
#include <limits.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

enum { MAX_SECONDS = 120, TICKS_A_SECOND = 20, MAX_OUTPUT = 1 << 20, STREAMS = 3, QUOTED = 300 };

/* Splits it in place as Python's shlex does for a signing key. wordexp would also expand $ and *. */
static bool split(char *text, char **words)
{
    static const char spaces[] = " \t\r\n";
    for (char *to = text; *(text += strspn(text, spaces)); *to++ = 0) {
        char quote = 0;
        for (*words++ = to; *text && (quote || !strchr(spaces, *text)); text++) {
            if (quote ? *text == quote : *text == '"' || *text == '\'') {
                quote = quote ? 0 : *text;
                continue;
            }
            bool escapes = !quote || (quote == '"' && (text[1] == '"' || text[1] == '\\'));
            if (*text == '\\' && escapes && !*++text)
                return false;
            *to++ = *text;
        }
        if (quote)
            return false;
        text += *text != 0;
    }
    return true;
}

/* Returns 0 or an errno. */
static int start(pid_t *pid, char **words, const int streams[STREAMS], bool detached)
{
    posix_spawn_file_actions_t actions;
    posix_spawnattr_t attributes;
    sigset_t none, all;
    sigemptyset(&none);
    sigfillset(&all);
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigmask(&attributes, &none);
    posix_spawnattr_setsigdefault(&attributes, &all);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF |
                                              (detached ? POSIX_SPAWN_SETSID : 0));
    int failure = posix_spawn_file_actions_init(&actions);
    for (int i = 0; i < STREAMS && !failure; i++)
        failure = posix_spawn_file_actions_adddup2(&actions, streams[i], i);
    signal(SIGCHLD, SIG_DFL); /* if it was inherited as ignored, there would be no status */
    if (!failure)
        failure = posix_spawnp(pid, words[0], &actions, &attributes, words, environ);
    posix_spawn_file_actions_destroy(&actions);
    posix_spawnattr_destroy(&attributes);
    return failure;
}

static off_t size_of(int stream)
{
    return lseek(stream, 0, SEEK_CUR);
}

/* Returns false if it had to be killed. */
static bool await(pid_t pid, const int streams[STREAMS], int *status)
{
    struct pollfd ended = {(int)syscall(SYS_pidfd_open, pid, 0), POLLIN, 0};
    bool done = false;
    for (int tick = 0; !done && tick < MAX_SECONDS * TICKS_A_SECOND &&
                       size_of(streams[1]) + size_of(streams[2]) < MAX_OUTPUT;
         tick++) {
        poll(&ended, 1, 1000 / TICKS_A_SECOND);
        done = waitpid(pid, status, WNOHANG) == pid;
    }
    if (!done && !kill(pid, SIGKILL))
        waitpid(pid, status, 0);
    if (ended.fd >= 0)
        close(ended.fd);
    return done;
}

static int report_status(const char *subject, int status, int messages, occlum_error *error)
{
    char said[QUOTED + 1];
    off_t size = size_of(messages);
    long length = pread(messages, said, QUOTED, size > QUOTED ? size - QUOTED : 0);
    while (length > 0 && said[length - 1] == '\n')
        length--;
    said[length > 0 ? length : 0] = 0;
    for (char *newline; (newline = strchr(said, '\n'));)
        *newline = ' ';
    return problem(error, "%s %s %d%s%s", subject,
                   WIFEXITED(status) ? "exited with status" : "got signal",
                   WIFEXITED(status) ? WEXITSTATUS(status) : WTERMSIG(status), *said ? ": " : "",
                   said);
}

/* Files in memory stand in for pipes, which an agent that the command starts would hold open. */
static long run(const struct external *external, char **words, int streams[STREAMS], char *output,
                size_t size, occlum_error *error)
{
    char subject[128];
    pid_t pid;
    int status, failure = 0;
    snprintf(subject, sizeof subject, "the %s command '%s'", external->role, words[0]);
    for (int i = 0; i < STREAMS && !failure; i++)
        failure = (streams[i] = memfd_create("command", MFD_CLOEXEC)) < 0 ? errno : 0;
    if (!failure && pwrite(streams[0], external->input, strlen(external->input), 0) < 0)
        failure = errno;
    if (failure || (failure = start(&pid, words, streams, external->detached)))
        return problem(error, "%s cannot be run: %s", subject, strerror(failure));

    bool ended = await(pid, streams, &status);
    if (ended && status)
        return report_status(subject, status, streams[2], error);
    long length = pread(streams[1], output, size, 0);
    if (length < 0 || (size_t)length == size || size_of(streams[2]) >= MAX_OUTPUT / 2)
        return problem(error, "%s wrote far too much", subject);
    return ended ? length : problem(error, "%s gave no answer in %d s", subject, MAX_SECONDS);
}

long external_run(const struct external *external, char *output, size_t size, occlum_error *error)
{
    int streams[STREAMS] = {-1, -1, -1};
    char *text = strdup(external->command);
    char **words = calloc(strlen(external->command) + 2, sizeof *words);
    long result;
    if (!text || !words) {
        result = problem(error, "out of memory");
    } else if (!split(text, words)) {
        result = problem(error, "the %s command ends inside a quotation", external->role);
    } else if (!words[0]) {
        result = problem(error, "the %s command is empty", external->role);
    } else if (strchr(words[0], '=')) {
        result = problem(error, "the %s command runs with no shell: start it with 'env'",
                         external->role);
    } else {
        size_t count = 1;
        while (words[count])
            count++;
        words[count] = (char *)external->last_word;
        result = run(external, words, streams, output, size, error);
    }
    for (int i = 0; i < STREAMS; i++)
        if (streams[i] >= 0)
            close(streams[i]);
    free(words);
    free(text);
    return result;
}

/* As posix_spawnp does, up to the first that it can run. */
static void search(const char *name, void (*visit)(const void *, const char *), const void *context)
{
    char path[PATH_MAX];
    struct stat status;
    const char *at = getenv("PATH") ? getenv("PATH") : "/bin:/usr/bin";
    for (bool more = true; more; at++) {
        const int length = (int)strcspn(at, ":");
        snprintf(path, sizeof path, "%.*s%s%s", length, at, length ? "/" : "", name);
        visit(context, path);
        at += length;
        more = *at && (stat(path, &status) || !S_ISREG(status.st_mode) || access(path, X_OK));
    }
}

bool external_files(const char *command, void (*visit)(const void *context, const char *path),
                    const void *context)
{
    char *text = strdup(command);
    char **words = calloc(strlen(command) + 2, sizeof *words);
    const bool has_memory = text && words, is_whole = has_memory && split(text, words);
    for (char **word = words; is_whole && *word; word++) {
        if (word == words && !strchr(*word, '/'))
            search(*word, visit, context);
        else if (word == words || !access(*word, F_OK))
            visit(context, *word);
    }
    free(words);
    free(text);
    return has_memory;
}
