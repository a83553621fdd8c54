/* Host files that are only read, written and polled. */
#ifndef FILE_STREAM_H
#define FILE_STREAM_H

#include "file/file.h"

/* A copy of one of the host's own descriptors, as standard input, output or error. */
int stream_from_host(struct file **file, struct quota *quota, int descriptor);

int stream_eventfd(struct file **file, struct quota *quota, unsigned value, int flags);

#endif
