#ifndef GRANTS_H
#define GRANTS_H

#include "fs/mount.h"

/* The host's current directory as programs see it, or "" if they cannot. */
void grants_first_directory(const struct mounts *mounts, char path[PATH_MAX]);

#endif
