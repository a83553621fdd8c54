/*
 * The mapped parts of a file. The host can only map its own files, so while any process maps one of
 * an image, a nameless file in memory mirrors those parts, and all mappings share its pages.
 *
 * A write goes to both the image and the mirror. What a program stores in a shared mapping is in
 * the mirror alone, where reads find it, until it is compared with the image and written back.
 */
#ifndef FS_ENCRYPTED_MIRROR_H
#define FS_ENCRYPTED_MIRROR_H

#include "fs/encrypted/volume.h"

/* The `lend` operation of an open file. */
int mirror_lend(struct inode *inode, struct file *file, const struct part *part,
                struct quota *quota, struct file **loan);

/* This does nothing to an inode with no mirror. */
int mirror_write_back(struct inode *inode);

/* The rest need the inode's mutex, and a mirror. The first two are as efs_read_io and _write_io. */
long mirror_read(struct inode *inode, struct efs_io *io);
long mirror_write(struct inode *inode, struct efs_io *io);

/* Makes the image say where the holes are. */
int mirror_settle(struct inode *inode);

/* The image's file may have a new size, and has zeros in this range. */
int mirror_follow(struct inode *inode, int64_t zeros_start, int64_t zeros_end);

#endif
