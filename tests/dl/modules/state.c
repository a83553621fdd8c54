/* A module with every kind of state that an unload must undo. */
#include <pthread.h>
#include <stdlib.h>

void event(char kind, const char *name); /* the program's, as is the next */
extern __thread int in_program;

__thread int number = 5;
__thread const char *relocated = "text";
static __thread _Alignas(256) char zeros[3000];
static void *memory;

int next_number(void) { return ++number + in_program; }

char *block_of_zeros(void) { return zeros; }

static void first_handler(void) { event('x', "1"); }

static void second_handler(void) { event('x', "2"); }

static void quick_handler(void) { event('x', "quick"); }

static void prepare(void) { event('f', "prepare"); }

static void parent(void) { event('f', "parent"); }

static void child(void) { event('f', "child"); }

__attribute__((constructor(200))) static void later(void)
{
    event('+', "200");
    atexit(first_handler);
    atexit(second_handler);
    at_quick_exit(quick_handler);
    pthread_atfork(prepare, parent, child);
}

__attribute__((constructor(101))) static void sooner(void)
{
    event('+', "101");
    memory = malloc(100);
}

__attribute__((destructor)) static void destruct(void)
{
    event('-', "state");
    free(memory);
}
