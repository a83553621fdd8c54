/* --image, and the options that go with it. */
#ifndef COMMAND_IMAGES_H
#define COMMAND_IMAGES_H

#include "options.h"

/* Mounts them all, and keeps their keys from the program. It exits on an error. */
void images_grant(occlum_runtime *runtime);

/* Commits them. It exits on an error. */
void images_finish(occlum_runtime *runtime);

#endif
