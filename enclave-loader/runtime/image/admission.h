/* The way from a host's file to an image that may run, through a cache of those already checked. */
#ifndef IMAGE_ADMISSION_H
#define IMAGE_ADMISSION_H

#include "image/image.h"

/* It starts as zeros, and a call of trust_init. */
struct admission {
    struct trust trust;
    struct mutex large_file;   /* so that unchecked files cannot fill the host's memory */
    _Atomic bool mapped[4096]; /* by inode number; a collision only costs a comparison */
    struct mutex lock;         /* guards the rest */
    struct image *images;      /* most recently used first */
};

void admission_destroy(struct admission *admission);

/* Gives a reference to the image. A failure may set *why, and is -EACCES for a refusal. */
int admit(struct admission *admission, struct origin file, const _Atomic bool *given_up, struct image **image,
          const char **why);

/* For a file that a process maps shared, and so can change without its timestamps moving. */
void admission_distrust_timestamps(struct admission *admission, struct origin file);

#endif
