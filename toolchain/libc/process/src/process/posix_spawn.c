/* posix_spawn and posix_spawnp, as one call to the runtime. */
#define _GNU_SOURCE
#include <errno.h>
#include <limits.h>
#include <spawn.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include <../process/fdop.h> /* musl's: found from its src/internal */
#include "../../../malloc/spare.h"
#include "syscall.h"

#define SYS_spawn 1000

/* The runtime numbers the kinds of action as musl's FDOP_* do. */
struct action {
    int32_t kind, fd, source, flags;
    uint64_t mode;
    const char *path;
};

struct attributes {
    int32_t flags, group;
    uint64_t defaults, mask;
};

static long spawn(const char *path, const posix_spawn_file_actions_t *list,
                  const posix_spawnattr_t *given, char *const *argv, char *const *envp)
{
    const struct fdop *newest = list ? list->__actions : NULL;
    size_t count = 0;
    for (const struct fdop *op = newest; op; op = op->next)
        count++;
    struct action *actions = count ? calloc(count, sizeof *actions) : NULL, *next = actions + count;
    if (count && !actions)
        return -ENOMEM;
    for (const struct fdop *op = newest; op; op = op->next)
        *--next = (struct action){op->cmd, op->fd, op->srcfd, op->oflag, op->mode, op->path};

    struct attributes attributes = {0};
    if (given)
        attributes = (struct attributes){given->__flags, given->__pgrp, given->__def.__bits[0],
                                         given->__mask.__bits[0]};
    long result = __syscall(SYS_spawn, path, argv, envp, actions, count, &attributes);
    free(actions);
    return result;
}

/* Finds the file first, since a failed attempt would already have run the file actions. */
static int search(char path[PATH_MAX], const char *file)
{
    const char *folders = getenv("PATH");
    size_t size = strlen(file) + 1;
    if (!folders)
        folders = "/usr/local/bin:/bin:/usr/bin";
    for (const char *end;; folders = end + 1) {
        end = __strchrnul(folders, ':');
        size_t length = (size_t)(end - folders);
        if (length + 1 + size <= PATH_MAX) {
            memcpy(path, folders, length);
            path[length] = '/';
            memcpy(path + length + (length > 0), file, size);
            if (!__syscall(SYS_access, path, 0))
                return 0;
        }
        if (!*end)
            return ENOENT;
    }
}

/* musl's posix_spawnp calls this with __fn set. */
int posix_spawn(pid_t *restrict pid, const char *restrict path,
                const posix_spawn_file_actions_t *list,
                const posix_spawnattr_t *restrict attributes, char *const argv[restrict],
                char *const envp[restrict])
{
    int searches = attributes && attributes->__fn && !strchr(path, '/');
    char *found = searches ? malloc(PATH_MAX) : NULL;
    if (searches && !found)
        return ENOMEM;
    __spare_release(); /* the child shares a memory limit with this process */
    long result = searches && (!*path || search(found, path))
                      ? -ENOENT
                      : spawn(searches ? found : path, list, attributes, argv, envp);
    free(found);
    if (result > 0 && pid)
        *pid = (pid_t)result;
    return result < 0 ? (int)-result : 0;
}
