/* An encrypted image as a mount. efs/ keeps the files, and this folder serves them to programs. */
#ifndef FS_ENCRYPTED_ENCRYPTED_H
#define FS_ENCRYPTED_ENCRYPTED_H

#include "base/log.h"
#include "fs/mount.h"
#include "occlum_fs.h"

/* Returns 0, or -1 with the error filled in. The log must outlast the mount. */
int encrypted_mount(struct mount **mount, const occlum_fs_image *image, struct log *log,
                    occlum_error *error);

/* mount_sync for an image, with a message. It does nothing to another kind of mount. */
int encrypted_sync(const struct mount *mount, occlum_error *error);

#endif
