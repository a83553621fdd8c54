/*
 * One sandboxed program holds all the cases: `cases NAME [ARGUMENT]` runs one.
 *
 * test_cases.py runs each CASE, which passes by returning, in the sandbox and on Linux. A
 * SANDBOX_CASE says why Linux cannot pass it. A ROLE is run by a case, as a child, or by a test of
 * its own. The program is /bin/cases, and also /bin/stranger, signed by a second trusted key. /work
 * is writable, and /ro is not.
 */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <spawn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/uio.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

void add_role(const char *name, void (*run)(const char *));

#define ROLE(name)                                                                                 \
    static void role_##name(const char *argument);                                                 \
    __attribute__((constructor)) static void add_##name(void) { add_role(#name, role_##name); }    \
    static void role_##name(__attribute__((unused)) const char *argument)
#define CASE ROLE
#define SANDBOX_CASE(name, why) ROLE(name)

/* The same two for a case that forks, and so runs under policy 2 only. */
#define FORK_CASE ROLE
#define SANDBOX_FORK_CASE SANDBOX_CASE

/* For a case in which a line or two expect what the docs list as unlike Linux. */
#ifndef ON_LINUX
#define ON_LINUX 0
#endif

/* Whether the program is built for policy 2. */
#ifndef SPLIT_STACK
#define SPLIT_STACK 0
#endif

_Noreturn void failed(const char *file, int line, const char *text);
#define CHECK(condition) ((condition) ? (void)0 : failed(__FILE__, __LINE__, #condition))
#define FAILS(call, error) CHECK((errno = 0, (long)(call) == -1 && errno == (error)))

#define RW (PROT_READ | PROT_WRITE)
#define PAGE 4096

/* The child's standard input and output are `in` and `out`. */
pid_t start_as(const char *program, const char *role, const char *argument, int in, int out);
pid_t start(const char *role, const char *argument);
pid_t start_and_hear(const char *role, const char *argument); /* returns once it calls ready() */
void ready(void);

/* The exit status, or minus the signal. */
int finish(pid_t pid);
int run(const char *role, const char *argument);

/* Runs the statements in a forked child, which must get through them. */
#define IN_CHILD(...)                                                                              \
    do {                                                                                           \
        pid_t child_ = fork();                                                                     \
        if (!child_) {                                                                             \
            __VA_ARGS__;                                                                           \
            _exit(0);                                                                              \
        }                                                                                          \
        CHECK(finish(child_) == 0);                                                                \
    } while (0)

pthread_t in_thread(void *(*body)(void *), void *argument);
void *join(pthread_t thread);
void handle(int signal, void (*handler)(int, siginfo_t *, void *), int flags);
void tick_every(long microseconds);
char *map(size_t size);
char *hex(uintptr_t value);
uintptr_t unhex(const char *text);
void write_file(const char *path, const char *text);
int holds(int fd, const char *text); /* whether one read gives exactly this */

/* Under policy 2 pointers are offsets, and the base page says from where. Otherwise these are 0. */
uintptr_t window_base(void), control_base(void);

extern char __occlum_code_start[];
extern char *region_end;
#define GATE ((char *)getauxval(48))
