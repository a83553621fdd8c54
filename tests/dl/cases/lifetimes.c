/* When a module comes and goes. */
#include "cases.h"

static void *held;

CASE(counted)
{
    void *first = load("a", 0), *second = load("alias", 0);
    CHECK(first == second && first == dlopen("liba.so", RTLD_NOW));
    ++*SYMBOL(int *, first, "counter");
    unload(first);
    unload(first);
    step();
    unload(first);
    CHECK(!is_loaded("a") && !dlerror());
    CHECK(*SYMBOL(int *, load("a", 0), "counter") == 0);
    step();
}

CASE(diamond)
{
    void *top = load("top", 0), *left = load("left", 0);
    step();
    unload(top);
    step();
    unload(left);
    step();
}

CASE(cycle)
{
    const int before = count_modules();
    void *one = load("ring1", 0), *two = load("ring2", 0);
    unload(one);
    step();
    unload(two);
    CHECK(count_modules() == before);
    step();
}

CASE(nodelete)
{
    void *a = load("a", 0);
    unload(load("a", RTLD_NOLOAD | RTLD_NODELETE));
    unload(a);
    unload(load("stays", 0));
    CHECK(is_loaded("a") && is_loaded("stays"));
    is_quiet = 1;
}

CASE(at_exit)
{
    load("top", 0);
    step();
}

CASE(kept_by_a_relocation)
{
    void *a = load("a", RTLD_GLOBAL), *b = load("b", 0);
    unload(a);
    ANSWERS(b, "ask", "a");
    step();
    unload(b);
    step();
}

/* The module that is left was bound to `who` of the one that brought it. */
CASE(kept_by_its_dependency)
{
    void *left = load("left", 0), *base = load("base", 0);
    unload(left);
    ANSWERS(base, "ask", "left");
    step();
    is_quiet = 1;
    unload(base);
    CHECK(!is_loaded("left") && !is_loaded("base"));
}

static void open_and_close_b(char kind, const char *name)
{
    if (strcmp(name, "a"))
        return;
    if (kind == '+') {
        held = load("b", 0);
        unload(load("a", 0));
        unload(load("base", 0));
    } else {
        unload(held);
    }
}

CASE(from_constructor)
{
    on_event = open_and_close_b;
    void *a = load("a", 0);
    step();
    unload(a);
    CHECK(!is_loaded("a") && !is_loaded("b"));
    step();
}

static void open_b_last(char kind, const char *name)
{
    if (kind == '-' && !strcmp(name, "a"))
        held = load("b", 0);
}

CASE(from_destructor)
{
    on_event = open_b_last;
    unload(load("a", 0));
    ANSWERS(held, "who", "b");
    step();
}

static void exit_now(char kind, const char *name)
{
    if (kind == '+' && !strcmp(name, "base"))
        exit(0);
}

CASE(exit_from_constructor)
{
    on_event = exit_now;
    load("top", 0);
}

CASE(failure_leaves_nothing)
{
    const int before = count_modules();
    CHECK(!dlopen("./libbroken.so", RTLD_NOW | RTLD_GLOBAL) && error_has("libgone.so"));
    CHECK(!dlopen("./libuser.so", RTLD_NOW | RTLD_GLOBAL) && error_has("undefined symbol: late"));
    CHECK(count_modules() == before && !dlsym(RTLD_DEFAULT, "who"));
    void *base = load("base", 0);
    CHECK(!dlopen("./libuser.so", RTLD_NOW));
    step();
    unload(base);
    CHECK(count_modules() == before);
}

static void fork_and_wait(void)
{
    pid_t child = fork();
    if (!child)
        _exit(0);
    wait_for(child);
}

static void hide_child(char kind, const char *name)
{
    (void)kind;
    is_quiet = !strcmp(name, "prepare"); /* the next event may be either side's */
}

CASE(handlers)
{
    void *state = load("state", 0);
    step();
    unload(state);
    step();
    quick_exit(0);
}

CASE(fork_handlers)
{
    void *state = load("state", 0);
    on_event = hide_child;
    fork_and_wait();
    on_event = NULL;
    step();
    unload(state);
    step();
    fork_and_wait();
}

CASE(handlers_at_exit)
{
    load("state", 0);
    step();
}

CASE(handlers_at_quick_exit)
{
    load("state", 0);
    quick_exit(0);
}
