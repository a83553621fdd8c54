/* Prints where this run's functions and blocks are, as offsets into its window. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#ifdef MODULE
#include <dlfcn.h>
#endif

enum { LABEL = 8, JUMP = 5 };
extern char __occlum_code_start[];

static void show(const char *name, uintptr_t address)
{
    printf("%s %lu\n", name, (unsigned long)address);
}

/* In a shuffled program a pointer names a label and a jump, to just past the label's copy. */
static uintptr_t really_at(uintptr_t pointer)
{
#ifdef SHUFFLED
    int32_t distance;
    __asm__("" : "+r"(pointer)); /* no %rip-relative load may read code */
    if (((const unsigned char *)pointer)[LABEL] != 0xe9)
        abort();
    memcpy(&distance, (const char *)pointer + LABEL + 1, sizeof distance);
    pointer += JUMP + (uintptr_t)distance;
#endif
    return pointer;
}

int main(int argc, char **argv)
{
    static void *volatile blocks[1001], *volatile large[2];
    for (int i = 1; i <= 1000; i++)
        blocks[i] = malloc(128);
    for (int i = 0; i < 2; i++)
        large[i] = malloc(256 << 10);
    show("image", (uintptr_t)__occlum_code_start);
    show("pointer", (uintptr_t)main);
    show("function", really_at((uintptr_t)main));
    show("other", really_at((uintptr_t)printf));
    static const int shown[] = {1, 2, 499, 500, 999, 1000};
    for (size_t i = 0; i < sizeof shown / sizeof *shown; i++)
        printf("%d %lu\n", shown[i], (unsigned long)blocks[shown[i]]);
    show("large", (uintptr_t)large[0]);
    show("next-large", (uintptr_t)large[1]);
#ifdef MODULE
    void *module = dlopen(argv[1], RTLD_NOW), *function = module ? dlsym(module, "function") : NULL;
    if (!function)
        return fprintf(stderr, "%s\n", dlerror()), 1;
    show("module", (uintptr_t)function);
#endif
    free(blocks[1]); /* a program that never frees gets a simpler allocator */
    return argc != 2 || !argv[1];
}
