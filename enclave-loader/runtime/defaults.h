#ifndef DEFAULTS_H
#define DEFAULTS_H

#include "process/runtime.h"

/* Mounts what programs see with no grant. */
int defaults_mount(occlum_runtime *runtime);

#endif
