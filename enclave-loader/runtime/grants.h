#ifndef GRANTS_H
#define GRANTS_H

#include "fs/mount.h"
#include "occlum_runtime.h"

/* Takes over the mount, on failure too. `guest` starts with a slash. Returns 0 or -1. */
int grants_add(struct mounts *mounts, const char *guest, struct mount *mount, occlum_error *error);

/* The host's current directory as programs see it, or "" if they cannot. */
void grants_first_directory(const struct mounts *mounts, char path[PATH_MAX]);

/*
 * The path to show for a program that the host starts, whose argv[0] is `name`: its place in a
 * grant, else `name` if that is absolute, else one in the root. It tells nothing new of the host.
 */
void grants_program_path(const struct mounts *mounts, int file, const char *name,
                         char path[PATH_MAX]);

#endif
