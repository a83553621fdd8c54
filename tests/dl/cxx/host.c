/* A program with C++ modules. As C++, it also throws, catches and casts with them. */
#include <dlfcn.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CHECK(condition) ((condition) ? (void)0 : failed(__LINE__))
#define FUNCTION(result, module, name, ...) ((result(*)(__VA_ARGS__))dlsym(module, #name))

#ifdef __cplusplus
#include <sstream>

#include "shapes.h"
#define IN_C extern "C"
#else
#define IN_C
#endif

typedef void thrower(void), passage(thrower *);
IN_C passage through_program;

static void *one, *two;
static sem_t touched, closed;

IN_C void event(char kind, const char *name)
{
    printf("%c%s ", kind, name);
    fflush(stdout);
}

static void failed(int line)
{
    const char *error = dlerror();
    fprintf(stderr, "line %d: %s\n", line, error ? error : "");
    _Exit(1);
}

static void *load(const char *name)
{
    void *module = dlopen(name, RTLD_NOW);
    CHECK(module);
    return module;
}

static int caught(passage *through, thrower *function)
{
    return FUNCTION(int, two, catch_from, passage *, thrower *)(through, function);
}

static void between_modules(void)
{
    passage *through_module = FUNCTION(void, load("./libcleanup.so"), through_module, thrower *);
    CHECK(caught(through_program, FUNCTION(void, one, complain, void)) == 1);
    CHECK(caught(through_module, FUNCTION(void, one, fail_in_the_library, void)) == 2);
    CHECK(FUNCTION(int, two, is_circle, void *)(FUNCTION(void *, one, make_circle, void)()));
    FUNCTION(void, one, print, void *)(NULL);
    CHECK(FUNCTION(int, load("./libcounter1.so"), count, void)() == 1);
    CHECK(FUNCTION(int, load("./libcounter2.so"), count, void)() == 2);
}

static void *touch(void *unused)
{
    FUNCTION(void, one, touch_local, void)();
    CHECK(!sem_post(&touched) && !sem_wait(&closed));
    return unused;
}

/* A module stays until its thread_local objects are gone, and goes at the next dlclose. */
static void unloading(void)
{
    pthread_t thread;
    CHECK(!sem_init(&touched, 0, 0) && !sem_init(&closed, 0, 0));
    FUNCTION(void, one, touch_static, void)();
    CHECK(!pthread_create(&thread, NULL, touch, NULL) && !sem_wait(&touched) && !dlclose(one));
    event('|', "");
    CHECK(!sem_post(&closed) && !pthread_join(thread, NULL) && !dlclose(load("./libcleanup.so")));
    event('|', "");
    CHECK(!dlopen("./libplugin1.so", RTLD_NOW | RTLD_NOLOAD));
    one = load("./libplugin1.so");
    CHECK(caught(through_program, FUNCTION(void, one, complain, void)) == 1 && !dlclose(one));
    FUNCTION(void, two, touch_local, void)();
}

#ifdef __cplusplus
static void with_the_program()
{
    CHECK(caught(through_program, [] { throw Complaint("no"); }) == 1);
    try {
        FUNCTION(void, one, complain, void)();
    } catch (const Complaint &complaint) {
        event('!', complaint.what());
    }
    std::unique_ptr<Shape> shape(FUNCTION(Shape *, one, make_circle, void)());
    CHECK(dynamic_cast<Circle *>(shape.get()) && !dynamic_cast<Square *>(shape.get()));
    CHECK(FUNCTION(int, one, is_circle, Shape *)(new Circle));
    CHECK(!FUNCTION(int, one, is_circle, Shape *)(new Square));
    std::ostringstream stream;
    FUNCTION(void, one, print, std::ostream *)(&stream);
    const auto code = std::make_error_code(std::errc::permission_denied);
    CHECK(stream.str() == "1.5 " && FUNCTION(int, one, is_denied, const std::error_code *)(&code));
}
#endif

int main(int argc, char **argv)
{
    two = load("./libplugin2.so");
    one = load("./libplugin1.so");
    if (argc > 1 && !strcmp(argv[1], "between_modules"))
        between_modules();
    else if (argc > 1 && !strcmp(argv[1], "unloading"))
        unloading();
#ifdef __cplusplus
    else
        with_the_program();
#endif
    event('|', "");
}
