/* What programs do with paths, with Linux's errors in Linux's order, on any file system. */
#ifndef FS_FS_H
#define FS_FS_H

#include "fs/walk.h"

/* A mode has had the umask applied. None of these sets a set-user-ID or set-group-ID bit. */
int fs_open(struct file **file, struct path path, int flags, unsigned mode, struct quota *quota);
int fs_stat(struct path path, bool follow, struct stat *status);
int fs_access(struct path path, bool follow, int mode);
long fs_readlink(struct path path, char *target, size_t size);
int fs_mkdir(struct path path, unsigned mode);
int fs_mknod(struct path path, unsigned mode);
int fs_symlink(struct path path, const char *target);
int fs_remove(struct path path, bool is_directory);
int fs_rename(struct path from, struct path to, unsigned flags);
int fs_link(struct path from, struct path to, bool follow);
int fs_change(struct path path, bool follow, const struct change *change);
int fs_change_file(struct file *file, const struct caller *caller, const struct change *change);

/* As inotify_add_watch. */
int fs_watch(struct path path, struct file *inotify, uint32_t mask);

/* Opens a socket's name with O_PATH. -ECONNREFUSED for anything else. Only success sets *file. */
int fs_open_socket(struct file **file, struct path path, int flags, struct quota *quota);

/* For `truncate`. It looks first, since to open a FIFO or a terminal acts. */
int fs_open_to_truncate(struct file **file, struct path path, struct quota *quota);

/* Opens a directory that may be searched, with O_PATH. */
int fs_open_directory(struct file **file, struct path path, struct quota *quota);

/* The path with no links or dots, from the root. Its last name need not exist. */
int fs_canonical(struct path path, char canonical[PATH_MAX]);

#endif
