/* /proc. It shows a caller the processes of its own job that its own key signed, and no others. */
#ifndef PROC_PROC_H
#define PROC_PROC_H

#include "fs/mount.h"

/* The mount's owner must be the runtime. */
int proc_mount(struct mount **mount, const void *unused);

#endif
