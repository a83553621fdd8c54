#include "cases.h"

enum { OWN_SIZE = 64 << 20 };

static struct {
    const char *name;
    void (*run)(char **);
} cases[64];
static int count;

void add_case(const char *name, void (*run)(char **))
{
    cases[count].name = name;
    cases[count++].run = run;
}

void failed(const char *file, int line, const char *condition)
{
    dprintf(2, "%s:%d: %s (errno %d)\n", file, line, condition, errno);
    _exit(1);
}

int ending_of(pid_t child)
{
    int status;
    CHECK(child > 0 && waitpid(child, &status, 0) == child);
    return WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status);
}

/* A store's code may use any register, whatever the code that it serves holds there. */
static void spoil_registers(void)
{
    volatile long double x87 = 3;
    x87 = x87 * x87 + 1;
    if (__builtin_cpu_supports("avx"))
        __asm__ volatile("vzeroall" ::
                             : "xmm0", "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", "xmm7");
    errno = EDOM;
}

static int own_read(void *bytes, uint64_t offset, void *to, size_t size)
{
    memcpy(to, (char *)bytes + offset, size);
    spoil_registers();
    return 0;
}

static int own_write(void *bytes, uint64_t offset, const void *from, size_t size)
{
    memcpy((char *)bytes + offset, from, size);
    spoil_registers();
    return 0;
}

static void *allocate(occlum_store *store, size_t size)
{
    void *bytes = store ? occlum_store_alloc(store, size)
                        : mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON, -1, 0);
    CHECK(bytes && bytes != MAP_FAILED && occlum_store_of(bytes) == store);
    return bytes;
}

occlum_store *store_named(const char *names)
{
    static const struct occlum_store_type own = {"own", own_read, own_write, NULL, NULL};
    const char *rest = strchr(names, ':');
    occlum_store *below = rest ? store_named(rest + 1) : NULL, *store;
    size_t size = !rest ? OWN_SIZE : rest[1] == 'o' ? 1 << 20 : OWN_SIZE / 2;
    if (!strncmp(names, "none", 4))
        return NULL;
    if (!strncmp(names, "paging", 6))
        store = occlum_store_paging(TINY, below);
    else if (!strncmp(names, "oram", 4))
        store = occlum_store_oram(strncmp(names, "oram-large", 10) ? 3 << 19 : 8 << 20, below);
    else
        store = occlum_store_new(&own, allocate(below, size), size, names[0] == 'c' ? TINY : 0);
    CHECK(store);
    return store;
}

void *in_store(const char *names, size_t size) { return allocate(store_named(names), size); }

int main(int argc, char **argv)
{
    for (int i = 0; argc > 1 && i < count; i++)
        if (!strcmp(argv[1], cases[i].name)) {
            cases[i].run(argv + 2);
            puts("ok");
            return 0;
        }
    return 2;
}
