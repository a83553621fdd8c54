/* FIFOs. The file system keeps only the name: what is written stays among a runtime's processes. */
#ifndef IPC_FIFO_H
#define IPC_FIFO_H

#include "file/file.h"

/*
 * `node` is the FIFO, opened with O_PATH, and is taken over, on failure too. All who open it with
 * the same `realm` meet. It never sleeps: the file's `await_peer` does.
 */
int fifo_open(struct file **file, const void *realm, struct file *node, int flags,
              struct quota *quota);

#endif
