/* A feature program prints "ok" if all its checks hold. */
#include <stdio.h>
#include <stdlib.h>

#define CHECK(...)                                                                                 \
    ((__VA_ARGS__) ? (void)0                                                                       \
                   : (fprintf(stderr, "%s:%d: %s\n", __FILE__, __LINE__, #__VA_ARGS__), _Exit(1)))
#define APART __attribute__((noinline, noclone))
