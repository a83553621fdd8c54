/*
 * Preloaded into a build's native programs. When one starts a program for the sandbox, occlum-dev
 * is started in its place. Nothing here allocates, since it may run between vfork and exec.
 */
#include "session.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <limits.h>
#include <spawn.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define EXPORTED __attribute__((visibility("default")))
#define PRELOAD "LD_PRELOAD="

enum { SCRIPT_HEAD = 256 }; /* Linux's */

/* A call of exec or, if `spawn`, of posix_spawn. With `search`, of their kin that use PATH. */
struct call {
    bool spawn, search;
    pid_t *pid;
    const posix_spawn_file_actions_t *actions;
    const posix_spawnattr_t *attributes;
};

static __typeof__(execve) *real_execve, *real_execvpe;
static __typeof__(posix_spawn) *real_spawn, *real_spawnp;
static char *variable, *words[AT_EMULATOR + 1]; /* a program may clear its environment */

/* Another library's constructor may start a program before this one has run. */
__attribute__((constructor)) static void prepare(void)
{
    if (real_execve)
        return;
    real_execve = dlsym(RTLD_NEXT, "execve");
    real_execvpe = dlsym(RTLD_NEXT, "execvpe");
    real_spawn = dlsym(RTLD_NEXT, "posix_spawn");
    real_spawnp = dlsym(RTLD_NEXT, "posix_spawnp");
    const char *value = getenv(SESSION);
    char *copy = value ? strdup(value) : NULL;
    if (session_split(copy, words, AT_EMULATOR + 1) <= AT_EMULATOR ||
        asprintf(&variable, SESSION "=%s", value) < 0)
        variable = NULL;
}

static size_t length_of(char *const *list)
{
    size_t count = 0;
    while (list && list[count])
        count++;
    return count;
}

static int pass_on(struct call call, const char *path, char *const *argv, char *const *envp)
{
    if (!call.spawn)
        return (call.search ? real_execvpe : real_execve)(path, argv, envp);
    return (call.search ? real_spawnp : real_spawn)(call.pid, path, call.actions, call.attributes,
                                                    argv, envp);
}

/* Puts back the session's two variables where the caller has left them out. */
static int start_in_session(struct call call, const char *path, char *const *argv,
                            char *const *envp)
{
    size_t count = length_of(envp), kept = 0;
    char *variables[count + 3];
    const char *others = "";
    bool has_session = false;
    for (size_t i = 0; i < count; i++) {
        has_session |= !strncmp(envp[i], SESSION "=", strlen(SESSION "="));
        if (strncmp(envp[i], PRELOAD, strlen(PRELOAD)))
            variables[kept++] = envp[i];
        else
            others = envp[i] + strlen(PRELOAD);
    }
    const char *ours = strstr(others, words[AT_PRELOAD]) ? "" : words[AT_PRELOAD];
    char preload[sizeof PRELOAD + strlen(ours) + 1 + strlen(others)];
    strcpy(stpcpy(stpcpy(stpcpy(preload, PRELOAD), ours), *ours && *others ? ":" : ""), others);
    variables[kept++] = preload;
    variables[kept++] = has_session ? NULL : variable;
    variables[kept] = NULL;
    return pass_on(call, path, argv, variables);
}

static bool is_executable(const char *path)
{
    struct stat status;
    return !stat(path, &status) && S_ISREG(status.st_mode) && !access(path, X_OK);
}

/* The file that the call would run, or NULL. */
static const char *find(char found[PATH_MAX], const char *name, bool search)
{
    if (!search || strchr(name, '/'))
        return is_executable(name) ? name : NULL;
    const char *folder = getenv("PATH") ? getenv("PATH") : "/bin:/usr/bin";
    for (size_t length;; folder += length + 1) {
        length = strcspn(folder, ":");
        if (length + strlen(name) + 2 <= PATH_MAX) {
            strcpy(stpcpy(mempcpy(found, folder, length), length ? "/" : ""), name);
            if (is_executable(found))
                return found;
        }
        if (!folder[length])
            return NULL;
    }
}

/* The name after a script's #!, or NULL. *argument is the rest of that line. */
static char *interpreter_of(const char *path, char head[SCRIPT_HEAD + 1], char **argument)
{
    int file = open(path, O_RDONLY | O_CLOEXEC);
    if (file < 0)
        return NULL;
    ssize_t got = read(file, head, SCRIPT_HEAD);
    close(file);
    if (got < 2 || memcmp(head, "#!", 2))
        return NULL;
    head[got] = 0;
    for (char *end = strchrnul(head, '\n'); strchr(" \t\n", *end);)
        *end-- = 0;
    char *name = head + 2 + strspn(head + 2, " \t"), *end = name + strcspn(name, " \t");
    *argument = end + strspn(end, " \t");
    *end = 0;
    return name;
}

static int start(struct call call, const char *name, char *const *argv, char *const *envp)
{
    prepare();
    if (!variable)
        return pass_on(call, name, argv, envp);
    char found[PATH_MAX], head[SCRIPT_HEAD + 1], *argument = "";
    char *path = (char *)find(found, name, call.search);
    char *interpreter = path ? interpreter_of(path, head, &argument) : NULL;
    if (!path || (interpreter && !is_executable(interpreter)) ||
        !profile_of(interpreter ? interpreter : path))
        return start_in_session(call, name, argv, envp);

    size_t count = length_of(argv), used = 0;
    char *command[count + 6];
    command[used++] = words[AT_RUNNER];
    command[used++] = interpreter ? interpreter : path;
    command[used++] = interpreter ? interpreter : count ? argv[0] : "";
    if (*argument)
        command[used++] = argument;
    if (interpreter)
        command[used++] = path;
    for (size_t i = 1; i < count; i++)
        command[used++] = argv[i];
    command[used] = NULL;
    call.search = false;
    return start_in_session(call, command[0], command, envp);
}

EXPORTED int execve(const char *path, char *const argv[], char *const envp[])
{
    return start((struct call){0}, path, argv, envp);
}

EXPORTED int execv(const char *path, char *const argv[])
{
    return start((struct call){0}, path, argv, environ);
}

EXPORTED int execvpe(const char *name, char *const argv[], char *const envp[])
{
    return start((struct call){.search = true}, name, argv, envp);
}

EXPORTED int execvp(const char *name, char *const argv[])
{
    return start((struct call){.search = true}, name, argv, environ);
}

EXPORTED int posix_spawn(pid_t *pid, const char *path, const posix_spawn_file_actions_t *actions,
                         const posix_spawnattr_t *attributes, char *const argv[],
                         char *const envp[])
{
    return start((struct call){true, false, pid, actions, attributes}, path, argv, envp);
}

EXPORTED int posix_spawnp(pid_t *pid, const char *name, const posix_spawn_file_actions_t *actions,
                          const posix_spawnattr_t *attributes, char *const argv[],
                          char *const envp[])
{
    return start((struct call){true, true, pid, actions, attributes}, name, argv, envp);
}

static int start_listed(bool search, bool has_envp, const char *name, const char *first,
                        va_list rest)
{
    va_list counted;
    size_t count = 0;
    va_copy(counted, rest);
    for (const char *word = first; word; word = va_arg(counted, char *))
        count++;
    va_end(counted);
    char *argv[count + 1];
    for (size_t i = 0; i <= count; i++)
        argv[i] = i ? va_arg(rest, char *) : (char *)first;
    return start((struct call){.search = search}, name, argv,
                 has_envp ? va_arg(rest, char **) : environ);
}

#define LISTED(function, search, has_envp)                                                         \
    EXPORTED int function(const char *name, const char *first, ...)                                \
    {                                                                                              \
        va_list rest;                                                                              \
        va_start(rest, first);                                                                     \
        int result = start_listed(search, has_envp, name, first, rest);                            \
        va_end(rest);                                                                              \
        return result;                                                                             \
    }
LISTED(execl, false, false)
LISTED(execlp, true, false)
LISTED(execle, false, true)
