/* Each program prints what its routines give, and the test compares that with a native run. */
#include <stdio.h>

#define SHOW(routine, ...)                                                                         \
    do {                                                                                           \
        long routine();                                                                            \
        printf("%s(%s) = %lx\n", #routine, #__VA_ARGS__, routine(__VA_ARGS__));                    \
    } while (0)
