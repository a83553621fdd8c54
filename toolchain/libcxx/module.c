/*
 * Part of libc++.so. The library is compiled for a program, and so takes these three variables to
 * be in its own file. They never change, so it can have copies.
 */
#define STREAM(name)                                   \
    __attribute__((visibility("hidden"))) void *name; \
    static void copy_##name(void) { name = *(void **)dlsym(0, #name); }

void *dlsym(void *, const char *);

STREAM(stdin)
STREAM(stdout)
STREAM(stderr)

/* Before the constructor of std::cout. */
__attribute__((section(".init_array.00000"), used, aligned(8)))
static void (*const first[])(void) = {copy_stdin, copy_stdout, copy_stderr};
