/* Prints the microseconds of each dlopen and dlclose of a module, a pair on each line. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec * 1e6 + (double)time.tv_nsec / 1e3;
}

int main(int argc, char **argv)
{
    for (int rounds = argc > 2 ? atoi(argv[2]) : 0; rounds--;) {
        const double start = now();
        void *module = dlopen(argv[1], RTLD_NOW);
        const double middle = now();
        if (!module || dlclose(module))
            return fprintf(stderr, "%s\n", dlerror());
        printf("%.1f %.1f\n", middle - start, now() - middle);
    }
    return 0;
}
