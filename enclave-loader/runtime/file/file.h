/* Open files, descriptor tables and the granted view of the host's file system. */
#ifndef FILE_H
#define FILE_H

#include "base/event.h"
#include "occlum_runtime.h"
#include "base/quota.h"

#include <limits.h>
#include <stdint.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <time.h>

struct process;
struct thread;

enum file_kind {
    FILE_STREAM, /* only read, written and polled: standard I/O, devices, epoll, eventfd */
    FILE_REGULAR,
    FILE_DIRECTORY,
    FILE_PIPE,
    FILE_TCP,
    FILE_UNIX,
    FILE_SEMAPHORE,
};

struct file {
    _Atomic int references;
    enum file_kind kind;
    int host; /* -1 for a pipe, a semaphore, or a directory that only leads to grants */
    occlum_runtime *runtime;
    struct quota *quota;

    bool changeable;       /* it lies in a writable grant */
    char *path;            /* a directory's, or a Unix socket's name */
    size_t path_size;      /* of a Unix socket's name */
    _Atomic long position; /* in a directory with no host descriptor */

    struct pipe *pipe;
    int end; /* 0 reads, 1 writes */
    _Atomic bool nonblocking;

    struct semaphore *semaphore;

    _Atomic bool bound, listening, connected;
    int socket_type;
    int peer; /* the other end of a Unix socket that is not connected, or -1 */
    struct file *next_name;
};

struct descriptor {
    struct file *file;
    bool close_on_exec;
};

/* descriptor.c. file_new takes over `host`, and descriptor_add and _set the file, on failure too.
 */
struct file *file_new(struct process *process, enum file_kind kind, int host);
void file_put(struct file *file);
int file_host(struct file *file);
struct file *descriptor_get(struct process *process, int fd);
int descriptor_add(struct process *process, struct file *file, int lowest, bool close_on_exec);
int descriptor_set(struct process *process, int fd, struct file *file, bool close_on_exec);
int descriptor_close(struct process *process, int fd);
int descriptors_inherit(struct process *child, struct process *parent);
void descriptors_close(struct process *process, bool only_close_on_exec);

/* lock.c */
long record_lock(struct thread *thread, const struct file *file, int command, uint64_t address);
void record_locks_release(struct process *process, const struct file *file);

/* pipe.c. The vectors have been checked against the domain. */
long pipe_transfer(struct thread *thread, struct file *file, bool write, struct iovec *vectors,
                   int count);
int pipe_host(struct file *file);
int pipe_set_nonblocking(struct file *file, bool nonblocking);
void pipe_close(struct file *file);

/* socket.c, unix_socket.c, semaphore.c */
void endpoints_free(occlum_runtime *runtime);
void unix_socket_close(struct file *file);
void semaphore_close(occlum_runtime *runtime, struct semaphore *semaphore);
void semaphores_free(occlum_runtime *runtime);

struct grant {
    struct grant *next;
    char *guest;        /* absolute and canonical; "" for the root */
    char *host;         /* absolute and resolved, likewise; NULL for a device */
    char *from;         /* the directory that `guest` was given relative to, or NULL */
    const char *device; /* a name in `directory`, if only that is granted */
    int directory;
    bool read_only;
};

/* Where a path leads: one name in one host directory. Nothing may follow a link at that name. */
struct place {
    int directory; /* -1 if the path only leads to grants */
    bool owns_directory, must_be_directory;
    const char *name;
    const struct grant *grant;
    char path[PATH_MAX]; /* canonical; "" for the root */
};

/* grant.c */
int grant_devices(occlum_runtime *runtime);
void grants_free(occlum_runtime *runtime);
const struct grant *grant_at(const occlum_runtime *runtime, const char *path);
const char *grant_beneath(const struct grant *grant, const char *path);
bool leads_to_grant(const occlum_runtime *runtime, const char *path);
bool exposes_host(int file);
void first_cwd(const occlum_runtime *runtime, char cwd[PATH_MAX]);

/* path.c */
int place_find(struct place *place, struct process *process, int from, const char *path,
               bool follow);
void place_release(const struct place *place);
int place_stat(const struct place *place, struct stat *status);
int file_open(struct file **file, struct process *process, int from, const char *path, int flags,
              unsigned mode);
int change_directory(struct process *process, int from, const char *path);

#endif
