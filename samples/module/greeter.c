/* A module: see docs/modules.md. */
#include <stdio.h>

void greet(const char *name) { printf("Hello, %s, from a module!\n", name); }
