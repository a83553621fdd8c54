/* Which definition a name stands for, and what a program can ask. */
#include "cases.h"

typedef const char *who_function(void);

static void *look_up_from(void *module, void *handle, const char *name)
{
    return SYMBOL(void *(*)(void *, const char *), module, "look_up")(handle, name);
}

CASE(local_and_global)
{
    is_quiet = 1;
    void *program = must(dlopen(NULL, RTLD_NOW)), *a = load("a", RTLD_LOCAL), *b = load("b", 0);
    ANSWERS(b, "ask", "b");
    CHECK(!dlsym(program, "who") && error_has("undefined symbol: who"));
    CHECK(dlsym(program, "event") == (void *)event && !dlsym(a, "event"));
    CHECK(dlsym(program, "puts") == (void *)puts && dlsym(a, "puts") == (void *)puts);
    CHECK(dlsym(must(dlopen("libm.so.6", RTLD_NOW)), "cbrt"));

    CHECK(load("a", RTLD_NOLOAD | RTLD_GLOBAL) == a);
    ANSWERS(program, "who", "a");
    ANSWERS(b, "ask", "b");
    ANSWERS(load("base", 0), "ask", "a");
    ANSWERS(load("base", 0), "who", "base");
    unload(program);
}

CASE(default_and_next)
{
    is_quiet = 1;
    void *top = load("top", 0), *left = load("left", 0), *right = load("right", 0);
    CHECK(look_up_from(right, RTLD_DEFAULT, "who") == dlsym(top, "who"));
    CHECK(look_up_from(top, RTLD_NEXT, "who") == dlsym(left, "who"));
    CHECK(look_up_from(left, RTLD_NEXT, "who") == dlsym(right, "who"));
    CHECK(!look_up_from(load("base", 0), RTLD_NEXT, "who"));
    CHECK(look_up_from(top, RTLD_NEXT, "puts") == (void *)puts);
    CHECK(!look_up_from(top, RTLD_NEXT, "event") && !dlsym(RTLD_NEXT, "event"));

    void *a = load("a", RTLD_GLOBAL);
    who_function *who = SYMBOL(who_function *, RTLD_DEFAULT, "who");
    CHECK(dlsym(RTLD_NEXT, "who") == (void *)who);
    unload(a);
    CHECK(!strcmp(who(), "a"));
}

CASE(lazy)
{
    is_quiet = 1;
    void *user = load("user", RTLD_LAZY), *late = load("late", RTLD_GLOBAL);
    CHECK(CALL(int, user, "use_late") == 42 && !CALL(int, user, "has_optional"));
    unload(late);
    CHECK(CALL(int, user, "use_late") == 42);
    unload(user);
    CHECK(!is_loaded("late"));
}

CASE(lazy_and_never_defined)
{
    is_quiet = 1;
    CALL(int, load("user", RTLD_LAZY), "use_late");
}

CASE(versions)
{
    void *user = load("versioned", 0);
    CHECK(CALL(int, user, "both") == 12 && CALL(int, user, "answer") == 2);
}

static void *fail_too(void *unused)
{
    CHECK(!dlerror() && !dlopen("./libother.so", RTLD_NOW));
    return unused;
}

CASE(errors)
{
    CHECK(!dlerror() && !dlopen("libnowhere.so", RTLD_NOW));
    in_thread(fail_too, NULL);
    CHECK(error_has("libnowhere.so: cannot open shared object file: No such file") && !dlerror());
    char *name = must(calloc(1, 20000));
    CHECK(!dlopen(memset(name, '/', 19999), RTLD_NOW) && error_has("too long"));
    CHECK(!dlopen("./", RTLD_NOW) && dlerror());
}

CASE(stale_handles) /* which crash glibc */
{
    is_quiet = 1;
    void *left = load("left", 0), *base = load("base", 0);
    struct link_map *map;
    unload(base);
    CHECK(dlclose(base) && error_has("libbase.so: it is not open"));
    unload(left);
    CHECK(dlclose(left) && error_has("is not the handle"));
    CHECK(!dlsym(left, "who") && error_has("is not the handle"));
    CHECK(dlinfo(&map, RTLD_DI_LINKMAP, &map) && error_has("is not the handle"));
}

CASE(addresses)
{
    is_quiet = 1;
    void *a = load("a", 0);
    char *who = SYMBOL(char *, a, "who"), *counter = SYMBOL(char *, a, "counter"), origin[4096];
    struct link_map *map;
    Dl_info info;
    CHECK(!dlinfo(a, RTLD_DI_LINKMAP, &map) && !strcmp(map->l_name, "./liba.so") && !map->l_next);
    CHECK(map->l_prev->l_next == map && map->l_ld->d_tag);
    CHECK(dladdr(who + 1, &info) && !strcmp(info.dli_fname, "./liba.so"));
    CHECK(!strcmp(info.dli_sname, "who") && info.dli_saddr == who);
    CHECK(info.dli_fbase == (void *)map->l_addr);
    CHECK(dladdr(counter + 3, &info) && info.dli_saddr == counter);
    CHECK(dladdr(CALL(const char *, a, "who"), &info) && !info.dli_sname && !info.dli_saddr);
    CHECK(dladdr((void *)event, &info) && !strcmp(info.dli_sname, "event"));
    CHECK(strstr(info.dli_fname, "cases") && !dladdr(&info, &info));
    CHECK(!dlinfo(a, 6 /* RTLD_DI_ORIGIN */, origin) && *origin == '/');
    CHECK(!access(strcat(origin, "/liba.so"), R_OK));
    CHECK(dlinfo(a, 1000, origin) && dlerror());
    unload(a);
    CHECK(!dladdr(who, &info));
}

static int find_state(struct dl_phdr_info *info, size_t size, void *found)
{
    CHECK(size >= sizeof *info);
    *(struct dl_phdr_info *)found = *info;
    return strstr(info->dlpi_name, "libstate") ? 7 : 0;
}

CASE(program_headers)
{
    is_quiet = 1;
    void *state = load("state", 0), *data, *__tls_get_addr(size_t *);
    char *number = SYMBOL(char *, state, "number");
    size_t id, size = 0;
    struct dl_phdr_info before, after;
    CHECK(dl_iterate_phdr(find_state, &before) == 7);
    for (int i = 0; i < before.dlpi_phnum; i++)
        size += before.dlpi_phdr[i].p_type == PT_TLS ? before.dlpi_phdr[i].p_memsz : 0;
    CHECK(!dlinfo(state, 9 /* RTLD_DI_TLS_MODID */, &id) && id == before.dlpi_tls_modid);
    CHECK(!dlinfo(state, 10 /* RTLD_DI_TLS_DATA */, &data) && data == before.dlpi_tls_data);
    CHECK(size > 3000 && (size_t)(number - (char *)data) < size);
    CHECK(SYMBOL(__typeof__(&__tls_get_addr), RTLD_DEFAULT, "__tls_get_addr")((size_t[]){id, 1}) ==
          (char *)data + 1);
    unload(state);
    unload(load("a", 0));
    CHECK(!dl_iterate_phdr(find_state, &after));
    CHECK(after.dlpi_adds == before.dlpi_adds + 1 && after.dlpi_subs == before.dlpi_subs + 2);
}

/* Opens a module, which may open another. Prints the file that defines `late`, or the error. */
CASE(open)
{
    is_quiet = 1;
    void *handle = dlopen(arguments[0], RTLD_NOW);
    if (handle && arguments[1])
        handle = SYMBOL(void *(*)(const char *), handle, "open_from_here")(arguments[1]);
    Dl_info info;
    if (handle && dladdr(dlsym(handle, "late"), &info))
        puts(info.dli_fname);
    else
        puts(handle ? "opened" : dlerror());
}
