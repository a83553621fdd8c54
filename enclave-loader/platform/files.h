/*
 * The host's files and sockets, as a part of platform.h.
 *
 * A handle is a number that is not negative. It is never passed to the host's own children. Flags
 * and structures are Linux's, and a negative result is an errno. A function that takes a CPU may
 * sleep, and gives -EINTR if attention is raised first; with NULL for the CPU it never does.
 */
#ifndef PLATFORM_FILES_H
#define PLATFORM_FILES_H

#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/uio.h>
#include <time.h>

struct cpu;

/* ---- Any handle ------------------------------------------------------------------------------ */

enum { AT_POSITION = -1 }; /* an offset that means the file's own position */

long platform_file_read(const struct cpu *cpu, int file, const struct iovec *vectors, int count,
                        int64_t offset);
long platform_file_write(const struct cpu *cpu, int file, const struct iovec *vectors, int count,
                         int64_t offset);
long platform_file_send(const struct cpu *cpu, int to, int from, int64_t *offset, size_t size);
long platform_file_seek(int file, int64_t offset, int whence);
long platform_file_list(int directory, void *entries, unsigned size);
int platform_file_stat(int file, struct stat *status);
int platform_file_statfs(int file, struct statfs *status);
int platform_file_sync(int file, bool only_data);
int platform_file_sync_all(int file); /* its whole file system */
int platform_file_flush(int file, int64_t offset, int64_t size, unsigned flags);
int platform_file_truncate(int file, int64_t size);
int platform_file_allocate(int file, int mode, int64_t offset, int64_t size);
int platform_file_advise(int file, int64_t offset, int64_t size, int advice);
int platform_file_flags(int file);
int platform_file_set_flag(int file, int flag, bool on); /* O_NONBLOCK or O_APPEND */
void platform_file_close(int file);

/* These serve a handle that was opened with O_PATH too, unless it is a symbolic link's. */
int platform_file_chmod(int file, unsigned mode);
int platform_file_set_times(int file, const struct timespec times[2]);
int platform_file_access(int file, int mode);

/* An empty regular file in memory, with no name; and F_ADD_SEALS or F_GET_SEALS. */
int platform_memory_file(bool sealable);
int platform_file_seals(int file, bool add, unsigned seals);

/* Serves FIONREAD, TCGETS and TIOCGWINSZ, which only read the host's state. */
int platform_file_query(int file, unsigned request, void *answer);

/* A second handle that shares the first's position, flags and locks; and one that does not. */
int platform_file_duplicate(int file);
int platform_file_reopen(int file, int flags);

/* These locks belong to the open file. They sleep only with a CPU, and else give -EAGAIN. */
int platform_file_lock_range(const struct cpu *cpu, int file, const struct flock *lock);
int platform_file_lock_whole(const struct cpu *cpu, int file, int type);
int platform_file_test_range(int file, struct flock *lock);

/* Whether it lies on a file system that shows or controls the host's memory, such as /proc. */
bool platform_file_exposes_host(int file);

/*
 * The directory's absolute path now, which may be out of date at once. If it was removed, this
 * gives -ESTALE, and a path in the directory that it was removed from.
 */
int platform_file_path(int directory, char path[PATH_MAX]);

/* ---- One name in a directory. None of these follows a symbolic link at that name. ------------ */

int platform_path_open(int directory, const char *name, int flags);
int platform_path_stat(int directory, const char *name, struct stat *status);
int platform_path_access(int directory, const char *name, int mode);
long platform_path_readlink(int directory, const char *name, char *target, size_t size);
int platform_path_symlink(int directory, const char *name, const char *target);
int platform_path_remove(int directory, const char *name, bool is_directory);
int platform_path_rename(int directory, const char *name, int to_directory, const char *to_name,
                         unsigned flags);
int platform_path_link(int directory, const char *name, int to_directory, const char *to_name);
int platform_path_set_times(int directory, const char *name, const struct timespec times[2]);

/* These fail if the name exists. The umask that platform_umask saw does not apply. */
int platform_path_create(int directory, const char *name, int flags, unsigned mode);
int platform_path_mkdir(int directory, const char *name, unsigned mode);
int platform_path_mknod(int directory, const char *name, unsigned mode); /* never a device */

/*
 * Opens, with O_PATH, the directory at a path of several names, in one step that crosses no
 * symbolic link or mount point and stays beneath `directory`. -ENOSYS if the host cannot.
 */
int platform_path_beneath(int directory, const char *path);

/*
 * Opens the name only if it is a regular file, on the directory's own file system, and touches
 * nothing else. -ENOSYS if the host cannot promise that.
 */
int platform_path_open_regular(int directory, const char *name, int flags);

/* ---- The host's own paths, which no program supplies ----------------------------------------- */

/* Opens a directory with O_PATH, and gives its path with all links resolved. */
int platform_path_resolve(const char *path, char resolved[PATH_MAX]);
int platform_path_current(char path[PATH_MAX]);

/* The host's umask, read without changing it. 077 if it cannot be. */
unsigned platform_umask(void);

/* ---- Readiness. Timeouts are in nanoseconds, or NEVER. --------------------------------------- */

int platform_poll(const struct cpu *cpu, struct pollfd *set, size_t count, int64_t timeout);
int platform_epoll_new(void);
int platform_epoll_change(int epoll, int operation, int file, struct epoll_event *event);
int platform_epoll_wait(const struct cpu *cpu, int epoll, void *events, int count, int64_t timeout);
int platform_eventfd(unsigned value, int flags);

/* A timerfd. The second sets it if `wanted` is not NULL. */
int platform_timer_new(int clock, int flags);
int platform_timer_exchange(int timer, int flags, const struct itimerspec *wanted,
                            struct itimerspec *old);

/* An inotify that does not block. A watch is on the file of a handle, and has an ID. */
int platform_watcher_new(void);
int platform_watch_add(int watcher, int file, uint32_t mask);
int platform_watch_remove(int watcher, int id);

/* A pipe that does not block, with room for at least `capacity` bytes if the host allows. */
int platform_pipe(int ends[2], size_t capacity);

/* ---- Sockets --------------------------------------------------------------------------------- */

int platform_socket_new(int family, int type, int protocol);
int platform_socket_pair(int type, int ends[2]);
int platform_socket_bind(int socket, const void *address, socklen_t size);
int platform_socket_listen(int socket, int backlog);
int platform_socket_connect(const struct cpu *cpu, int socket, const void *address, socklen_t size);
int platform_socket_accept(const struct cpu *cpu, int socket, void *peer, socklen_t *size,
                           int flags);
int platform_socket_shutdown(int socket, int how);
int platform_socket_name(int socket, bool of_peer, void *address, socklen_t *size);
int platform_socket_set_option(int socket, int level, int name, const void *value, socklen_t size);
int platform_socket_get_option(int socket, int level, int name, void *value, socklen_t *size);
long platform_socket_send(const struct cpu *cpu, int socket, struct msghdr *message, int flags);
long platform_socket_receive(const struct cpu *cpu, int socket, struct msghdr *message, int flags);
long platform_socket_read(const struct cpu *cpu, int socket, void *to, size_t size);

#endif
