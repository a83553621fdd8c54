/* Regular files and directories of the host, as fs/granted.c opens them. */
#ifndef FS_GRANTED_FILE_H
#define FS_GRANTED_FILE_H

#include "file/file.h"

/* Takes over the handle, on failure too. */
int granted_file_new(struct file **file, struct quota *quota, int handle, bool is_directory);

#endif
