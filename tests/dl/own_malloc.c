/* A program with its own malloc, which calls dlsym, and which its modules use too. */
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

static _Alignas(16) char arena[1 << 20];
static size_t used;
static int asks;

void *malloc(size_t size)
{
    if (asks && !dlsym(RTLD_DEFAULT, "puts"))
        return NULL;
    void *block = arena + used;
    used += (size + 16) & -16;
    return block;
}

void *calloc(size_t count, size_t size) { return malloc(count * size); }

void *realloc(void *old, size_t size)
{
    return old ? memmove(malloc(size), old, size) : malloc(size);
}

void free(void *block) { (void)block; }

void event(char kind, const char *name)
{
    static size_t before;
    if (kind == '+' && !strcmp(name, "200"))
        puts(used > before ? "allocated" : "not allocated");
    before = used;
}

__thread int in_program;

int main(void)
{
    asks = 1;
    void *module = dlopen("./libstate.so", RTLD_NOW);
    return !module || dlclose(module);
}
