/* Runs the command of a `cmd:` key or anchor, with no shell. */
#ifndef KEYS_EXTERNAL_H
#define KEYS_EXTERNAL_H

#include "occlum_runtime.h"

#include <stdbool.h>
#include <stddef.h>

struct external {
    const char *role; /* "key" or "anchor", for messages */
    const char *command;
    const char *last_word; /* added to the command's, or NULL */
    const char *input;
    bool detached; /* from the terminal's Ctrl-C, and so it cannot prompt */
};

/*
 * Returns how many bytes it wrote, fewer than `size`, or -1. They never touch a disk. An error
 * names the program but not its arguments, which may hold a PIN.
 */
long external_run(const struct external *external, char *output, size_t size, occlum_error *error);

/*
 * Visits each path at which its program is looked for, and each argument that names a file.
 * Returns false if memory ran out.
 */
bool external_files(const char *command, void (*visit)(const void *context, const char *path),
                    const void *context);

#endif
