/* Each case runs in the folder of its modules, in the sandbox and with glibc, and prints events. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <link.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define CASE(name) void case_##name(char **arguments __attribute__((unused)))
#define CHECK(condition) ((condition) ? (void)0 : failed(__FILE__, __LINE__, #condition))
#define SYMBOL(type, handle, name) ((type)must(dlsym(handle, name)))
#define CALL(result, handle, name) SYMBOL(result(*)(void), handle, name)()
#define ANSWERS(handle, name, text) CHECK(!strcmp(CALL(const char *, handle, name), text))

/* It is called after each event, so inside a module's constructor, destructor or handler. */
extern void (*on_event)(char kind, const char *name);
extern int is_quiet;
extern __thread int in_program;

_Noreturn void failed(const char *file, int line, const char *condition);
void *must(void *result);
void event(char kind, const char *name);
void step(void);
void *load(const char *name, int mode); /* ./libNAME.so, which must open */
void unload(void *handle);
int is_loaded(const char *name);
int count_modules(void);
int error_has(const char *text);
void *in_thread(void *(*function)(void *), void *argument);
void wait_for(pid_t child);
