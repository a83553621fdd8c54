/* One program holds every case. Its first argument names one, and the rest are the case's. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <occlum.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

enum { PAGE = OCCLUM_STORE_PAGE, TINY = 4 * PAGE };

#define CHECK(condition) ((condition) ? (void)0 : failed(__FILE__, __LINE__, #condition))
#define CASE(name)                                                                                 \
    static void name(char **);                                                                     \
    __attribute__((constructor)) static void add_##name(void) { add_case(#name, name); }           \
    static void name(char **arguments __attribute__((unused)))

_Noreturn void failed(const char *file, int line, const char *condition);
void add_case(const char *name, void (*run)(char **));

/* A new store with a tiny cache, or NULL for "none". Names joined by colons are stacked. */
occlum_store *store_named(const char *names);
void *in_store(const char *names, size_t size);

void take_signal_stack(void); /* from the heap */

/* The status of a child that has ended: its exit code, or minus its signal. */
int ending_of(pid_t child);

static inline uint64_t mixed(uint64_t value)
{
    value = (value + 1) * 0x9e3779b97f4a7c15;
    return value ^ value >> 29;
}
