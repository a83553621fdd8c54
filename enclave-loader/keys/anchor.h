/* An image's anchor, in hex, at PATH, file:PATH or cmd:COMMAND. */
#ifndef KEYS_ANCHOR_H
#define KEYS_ANCHOR_H

#include "occlum_fs.h"

/* As an image's callbacks, with that text for their context. They print why they fail. */
int anchor_load(void *source, uint8_t *anchor);
int anchor_store(void *source, const uint8_t *anchor);

#endif
