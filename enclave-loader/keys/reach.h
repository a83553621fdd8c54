/* Where a key, an anchor or a command lies. None of the files need exist. */
#ifndef KEYS_REACH_H
#define KEYS_REACH_H

#include <stdbool.h>

/* Whether the file is `place`, or lies below it. */
bool lies_in(const char *file, const char *place);

/* The same, or a name on the way to it lies there: who can write to `place` says where it leads. */
bool leads_through(const char *file, const char *place);

#endif
