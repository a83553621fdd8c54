/* The terminals' places in the file system. */
#ifndef TERMINAL_DEVICES_H
#define TERMINAL_DEVICES_H

#include "fs/mount.h"

extern const struct device tty_device, ptmx_device;

/* /dev/pts */
int terminals_mount(struct mount **mount, const void *unused);

#endif
