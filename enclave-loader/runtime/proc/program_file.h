/* A program that the host started, as /proc/self/exe: it can only be read, mapped and run. */
#ifndef PROC_PROGRAM_FILE_H
#define PROC_PROGRAM_FILE_H

#include "file/file.h"

/* The handle stays the caller's. Gives NULL unless it is a regular file and there is room. */
struct file *program_file_new(struct quota *quota, int handle, const char *path);

#endif
