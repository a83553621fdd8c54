/* Linked into many modules, each of which goes by the name of its file. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <string.h>

void event(char kind, const char *name); /* the program's */

static char name[32];
int counter;

static const char *own_name(void)
{
    Dl_info info;
    if (!*name && dladdr(name, &info)) {
        const char *file = strrchr(info.dli_fname, '/') + 1 + strlen("lib");
        memcpy(name, file, strcspn(file, "."));
    }
    return name;
}

__attribute__((constructor)) static void construct(void) { event('+', own_name()); }

__attribute__((destructor)) static void destruct(void) { event('-', own_name()); }

const char *who(void) { return own_name(); }

const char *ask(void) { return who(); }

/* The results are volatile, or the calls would be jumps, and would seem to be the caller's. */
void *look_up(void *handle, const char *symbol)
{
    void *volatile found = dlsym(handle, symbol);
    return found;
}

void *open_from_here(const char *file)
{
    void *volatile handle = dlopen(file, RTLD_NOW);
    return handle;
}
