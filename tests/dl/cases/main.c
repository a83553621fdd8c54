#include "cases.h"

void (*on_event)(char kind, const char *name);
int is_quiet;
__thread int in_program;

void failed(const char *file, int line, const char *condition)
{
    const char *error = dlerror();
    dprintf(2, "%s:%d: %s (%s)\n", file, line, condition, error ? error : "no dlerror");
    _exit(1);
}

void *must(void *result)
{
    CHECK(result);
    return result;
}

void event(char kind, const char *name)
{
    if (!is_quiet)
        dprintf(1, "%c%s ", kind, name);
    if (on_event)
        on_event(kind, name);
}

void step(void) { dprintf(1, "| "); }

static void *try_load(const char *name, int mode)
{
    char path[64];
    snprintf(path, sizeof path, "./lib%s.so", name);
    return dlopen(path, mode & RTLD_LAZY ? mode : mode | RTLD_NOW);
}

void *load(const char *name, int mode) { return must(try_load(name, mode)); }

void unload(void *handle) { CHECK(!dlclose(handle)); }

int is_loaded(const char *name)
{
    void *handle = try_load(name, RTLD_NOLOAD | RTLD_LAZY);
    if (handle)
        unload(handle);
    return handle != NULL;
}

static int count(struct dl_phdr_info *info, size_t size, void *total)
{
    *(int *)total += info && size;
    return 0;
}

int count_modules(void)
{
    int total = 0;
    dl_iterate_phdr(count, &total);
    return total;
}

int error_has(const char *text)
{
    const char *error = dlerror();
    if (error && !strstr(error, text))
        dprintf(2, "%s\n", error);
    return error && strstr(error, text);
}

void *in_thread(void *(*function)(void *), void *argument)
{
    pthread_t thread;
    void *result;
    CHECK(!pthread_create(&thread, NULL, function, argument) && !pthread_join(thread, &result));
    return result;
}

void wait_for(pid_t child)
{
    int status;
    CHECK(child > 0 && waitpid(child, &status, 0) == child && !status);
}

int main(int argc, char **argv)
{
    char name[64];
    CHECK(argc > 1);
    snprintf(name, sizeof name, "case_%s", argv[1]);
    SYMBOL(void (*)(char **), RTLD_DEFAULT, name)(argv + 2);
    return 0;
}
