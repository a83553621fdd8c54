/* What the calls that take a path share. */
#ifndef SYSCALLS_FILES_GIVEN_H
#define SYSCALLS_FILES_GIVEN_H

#include "syscalls/calls.h"

#define CWD ((uint64_t)AT_FDCWD)

/* A path from the program, with the runtime's copy of its text. */
struct given {
    struct path path;
    char text[PATH_MAX];
};

/*
 * With AT_EMPTY_PATH among the flags, an empty path names the descriptor itself. Then *file is that
 * file, held, and there is no path to finish. Otherwise it is NULL.
 */
static inline int get_or_file(struct given *given, struct file **file, const struct call *call,
                              uint64_t from, uint64_t address, int flags)
{
    struct process *process = call->process;
    int error = copy_string(process, given->text, address, sizeof given->text);
    bool is_itself = !error && (flags & AT_EMPTY_PATH) && !given->text[0];
    *file = NULL;
    if (is_itself && (int)from != AT_FDCWD)
        return (*file = descriptor_get_any(&process->descriptors, (int)from)) ? 0 : -EBADF;
    return error ? error
                 : path_get(&given->path, &process->view, &process->descriptors, (int)from,
                            is_itself ? "." : given->text);
}

static inline int get(struct given *given, const struct call *call, uint64_t from, uint64_t address)
{
    return get_or_file(given, &(struct file *){NULL}, call, from, address, 0);
}

static inline long finish(const struct given *given, long result)
{
    path_put(given->path);
    return result;
}

/* Serves an old call as the newer one, with other arguments. */
#define AS(serve, ...)                                                                             \
    serve(&(struct call){.thread = call->thread,                                                   \
                         .process = call->process,                                                 \
                         .number = call->number,                                                   \
                         .a = {__VA_ARGS__}})

#endif
