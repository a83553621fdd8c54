/* Modules among other keys' programs, and in a data range that the program has unmapped. */
#include "modules.h"

/* ---- Keys. /work/cases is this program, and /work/small a module, under a second key. */

/* The argument is "spawn" or "exec". */
ROLE(start_another_keys_program)
{
    if (!strcmp(argument, "exec"))
        execl("/bin/cases", "cases", "try_both_keys", "again", NULL);
    exit(finish(start_as("/bin/cases", "try_both_keys", "again", 0, 1)));
}

/* Its children try them. With an argument, it must be refused the second key's itself. */
ROLE(try_both_keys)
{
    CHECK(run("try", "small") == 0 && run("try", "/work/small") == 0);
    if (argument && *argument) {
        struct loaded loaded;
        FAILS(syscall(SYS_load_module, open_module("/work/small"), &loaded), EACCES);
    }
}

/* ---- One module in another's data range */

static char *map_at(uintptr_t address, size_t size)
{
    return mmap((void *)address, size, RW, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0);
}

static int is_free(uintptr_t address, size_t size)
{
    return map_at(address, size) == (char *)address && !munmap((void *)address, size);
}

/* Fills most other places for a while, and draws until it gets this one. */
static uintptr_t load_at(const char *name, uintptr_t guard, size_t size)
{
    static struct iovec fillers[1024];
    int count = 0;
    for (size_t step = 4 << 20; step >= PAGE; step /= 2)
        for (char *at; (at = map(step)) != MAP_FAILED; CHECK(count < 1024))
            fillers[count++] = (struct iovec){at, step};
    CHECK(!munmap((void *)guard, size));
    for (uintptr_t start; (start = load(name)) != guard + PAGE;)
        unload(start);
    while (count--)
        CHECK(!munmap(fillers[count].iov_base, fillers[count].iov_len));
    return guard + PAGE;
}

enum { TO_DATA = 0x1f000, SMALL = PAGE + TO_DATA + 2 * PAGE, LARGE_DATA = 200 << 10 };

ROLE(unloading_around_another)
{
    const uintptr_t outer = load("large"), data = outer + TO_DATA;
    const uintptr_t inner = load_at("tools", data + PAGE, SMALL);
    CHECK(CALL(inner, COUNT, 0, 0) == 0);
    unload(outer);
    CHECK(CALL(inner, COUNT, 0, 0) == 1);
    CHECK(is_free(outer - PAGE, PAGE + TO_DATA + PAGE));
    CHECK(is_free(data + PAGE + SMALL, LARGE_DATA - PAGE - SMALL));
}

/* With --memory=512M, so that it runs out of mappings first. */
ROLE(unloading_with_no_mapping_left)
{
    const size_t size = 400 << 20;
    const uintptr_t outer = load("large"), inner = load_at("small", outer + TO_DATA, SMALL);
    char *pages = map(size), *at = pages;
    CHECK(pages != MAP_FAILED);
    while (at < pages + size && !mprotect(at, PAGE, PROT_READ))
        at += 2 * PAGE;
    const int ran_out = at < pages + size;
    unload(inner);
    CHECK(!munmap(pages, size));
    CHECK(read(open("/proc/self/maps", O_RDONLY), &(char){0}, 1) == 1);
    CHECK(is_free(inner - PAGE, PAGE + TO_DATA));
    dprintf(1, ran_out ? "ran out" : "did not");
}
