#ifndef IPC_PIPE_H
#define IPC_PIPE_H

#include "file/file.h"

/* The end that reads, then the end that writes. */
int pipe_new(struct file *files[2], struct quota *quota, bool nonblocking);

#endif
