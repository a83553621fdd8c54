/*
 * The Linux host runtime: run signed programs as isolated processes inside your own process.
 * It is built on the hook in occlum_loader.h, which is all that another library OS needs.
 *
 *     occlum_runtime *runtime = occlum_runtime_new("release.pub", &error);
 *     occlum_grant_directory(runtime, "data", "/data", OCCLUM_READ_ONLY, &error);
 *     int pid = occlum_start(runtime, &(occlum_launch){.path = "a.signed"}, &error);
 *     occlum_wait(runtime, pid, &status);
 *     occlum_runtime_free(runtime);
 *
 * The first occlum_runtime_new installs handlers for SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGTRAP and
 * SIGURG, which pass the host's own signals on to the handlers that were there. From then on the
 * host must not replace them or call setuid and its kin, and a forked child must not use the
 * library. Make all grants before the first start; start, wait and kill are thread-safe.
 *
 * Programs of policy 1 and 2 both run. They do so on threads that block all other signals, so the
 * host's own handlers need no alternate stack.
 */
#ifndef OCCLUM_RUNTIME_H
#define OCCLUM_RUNTIME_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct occlum_runtime occlum_runtime;

/* Filled in by a function that returns NULL or -1. */
typedef struct occlum_error {
    int refused;       /* nonzero if the program was at fault, and not the host or its settings */
    char message[508]; /* one line, with no control characters */
} occlum_error;

/* `trust_path` names a trust store or a public key. */
occlum_runtime *occlum_runtime_new(const char *trust_path, occlum_error *error);

/* Kills whatever still runs, waits for it to end, and frees everything. */
void occlum_runtime_free(occlum_runtime *runtime);

enum { OCCLUM_READ_ONLY = 1 };

/* Shows `host` to all processes as `guest`, or at its own path if that is NULL. */
int occlum_grant_directory(occlum_runtime *runtime, const char *host, const char *guest,
                           unsigned flags, occlum_error *error);

/* The same for one regular file. It stays that file, whatever later takes its name on the host. */
int occlum_grant_file(occlum_runtime *runtime, const char *host, const char *guest, unsigned flags,
                      occlum_error *error);

/*
 * An endpoint is HOST:PORT for TCP, or HOST:PORT/udp. HOST is an address, a range or a name, and
 * PORT may be a range: "[::1]:80", "10.0.0.0/8:8000-8099", "db.example:5432". Names are looked up
 * later, with getaddrinfo on a thread of the runtime's, for which occlum_runtime_free waits.
 */
int occlum_grant_listen(occlum_runtime *runtime, const char *endpoint, occlum_error *error);
int occlum_grant_connect(occlum_runtime *runtime, const char *endpoint, occlum_error *error);

enum {
    OCCLUM_LOG_FAULTS = 1,
    OCCLUM_LOG_CALLS = 2,
    OCCLUM_LOG_DENIALS = 4,
    OCCLUM_LOG_SHUFFLES = 8, /* each switch of layout, and how long it paused the program */
};

/*
 * Writes lines that start with `prefix` to `fd`. The faults include refused spawns. Each denied
 * path or address, and each call that is not served, is explained once, in occlum-load's terms.
 */
void occlum_set_log(occlum_runtime *runtime, int fd, const char *prefix, unsigned what);

/* Zero every field that you do not set: zero means the default, in future fields too. */
typedef struct occlum_launch {
    const char *path;        /* in the host's file system */
    const char *const *argv; /* default: the path alone */
    const char *const *envp; /* default: empty */
    const int *stdio;        /* three descriptors to copy, -1 for none; default: 0, 1 and 2 */

    /* Limits, which descendants inherit. */
    uint64_t memory;       /* bytes of data, heap and control stacks per process; default 1 GiB */
    uint64_t total_memory; /* the same in all together; default and most: 7/8 of the machine's */
    uint64_t stack;        /* bytes; default 8 MiB */
    uint64_t processes;    /* processes and threads, descendants included; default 2048 */
    uint64_t threads;      /* in each process; default 256 */
    uint64_t descriptors;  /* in each process; default 1024 */

    /*
     * Nonzero to make standard input, if it is a terminal, the program's controlling terminal. It
     * may then set the modes, which a wait puts back.
     */
    uint64_t terminal;

    /*
     * Nanoseconds between two layouts of each process that has a table of pieces, which the first
     * must. By default such a program is laid out at random once.
     */
    uint64_t shuffle_interval;
    uint64_t reserved[4];
} occlum_launch;

/*
 * Checks a signed program and starts it on a thread of its own. Returns its process ID.
 * When that process ends, all its descendants are killed.
 */
int occlum_start(occlum_runtime *runtime, const occlum_launch *launch, occlum_error *error);

/* Waits for a process from occlum_start. *status is as from waitpid. Returns 0 or -1. */
int occlum_wait(occlum_runtime *runtime, int pid, int *status);

/* The same, but it also returns when the process stops, as with WUNTRACED. */
int occlum_wait_or_stop(occlum_runtime *runtime, int pid, int *status);

/*
 * Sends a signal. Returns 0, or -1 if there is no such process or signal. With minus an ID, it goes
 * to the foreground group of that process's terminal or, if it has none or for SIGCONT, to its own.
 */
int occlum_kill(occlum_runtime *runtime, int pid, int signal);

#ifdef __cplusplus
}
#endif
#endif
