/* The calls that take a path. */
#include "syscalls/calls.h"

#include <string.h>

#define CWD ((uint64_t)AT_FDCWD)

/* A path from the program, with the runtime's copy of its text. */
struct given {
    struct path path;
    char text[PATH_MAX];
};

static int get(struct given *given, const struct call *call, uint64_t from, uint64_t address)
{
    struct process *process = call->process;
    int error = copy_string(process, given->text, address, sizeof given->text);
    return error ? error
                 : path_get(&given->path, &process->view, &process->descriptors, (int)from,
                            given->text);
}

static long finish(const struct given *given, long result)
{
    path_put(given->path);
    return result;
}

/* Serves an old call as the newer one, with other arguments. */
static long as(long (*serve)(struct call *), const struct call *call, uint64_t a, uint64_t b,
               uint64_t c, uint64_t d)
{
    return serve(&(struct call){call->thread, call->process, call->number, {a, b, c, d}, NULL});
}

/* Serves a call on a file that has no descriptor, and releases the file. */
static long on_file(long (*serve)(struct call *), const struct call *call, struct file *file,
                    uint64_t argument)
{
    long result =
        serve(&(struct call){call->thread, call->process, call->number, {0, argument}, file});
    file_put(file);
    return result;
}

static int open_at(struct file **file, const struct call *call, uint64_t from, uint64_t address,
                   int flags, unsigned mode)
{
    struct process *process = call->process;
    char text[PATH_MAX];
    int error = copy_string(process, text, address, sizeof text);
    return error ? error
                 : view_open(file, &process->view, &process->descriptors, (int)from, text, flags,
                             mode, process->quota);
}

long sys_openat(struct call *call)
{
    struct file *file;
    int error = descriptor_check_room(&call->process->descriptors, call->process->quota);
    if (!error)
        error = open_at(&file, call, call->a[0], call->a[1], (int)call->a[2], (unsigned)call->a[3]);
    return error ? error : add_file(call, file, call->a[2] & O_CLOEXEC);
}

long sys_open(struct call *call)
{
    return as(sys_openat, call, CWD, call->a[0], call->a[1], call->a[2]);
}

static long put_stat(const struct call *call, struct path path, bool follow)
{
    struct stat status;
    int error = fs_stat(path, follow, &status);
    return error ? error : PUT(call->a[2], status);
}

static long stat_descriptor(const struct call *call)
{
    struct given given;
    struct process *process = call->process;
    if ((int)call->a[0] == AT_FDCWD) {
        int error = path_get(&given.path, &process->view, &process->descriptors, AT_FDCWD, ".");
        return error ? error : finish(&given, put_stat(call, given.path, false));
    }
    struct file *file = descriptor_get_any(&process->descriptors, (int)call->a[0]);
    return file ? on_file(sys_fstat, call, file, call->a[2]) : -EBADF;
}

long sys_newfstatat(struct call *call)
{
    struct given given;
    char first;
    int flags = (int)call->a[3];
    if (flags & ~(AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH | AT_NO_AUTOMOUNT | AT_STATX_SYNC_TYPE))
        return -EINVAL;
    if ((flags & AT_EMPTY_PATH) && !GET(first, call->a[1]) && !first)
        return stat_descriptor(call);
    int error = get(&given, call, call->a[0], call->a[1]);
    return error ? error
                 : finish(&given, put_stat(call, given.path, !(flags & AT_SYMLINK_NOFOLLOW)));
}

long sys_stat(struct call *call)
{
    return as(sys_newfstatat, call, CWD, call->a[0], call->a[1],
              call->number == SYS_lstat ? AT_SYMLINK_NOFOLLOW : 0);
}

long sys_faccessat(struct call *call)
{
    struct given given;
    int error = get(&given, call, call->a[0], call->a[1]);
    return error ? error : finish(&given, fs_access(given.path, (int)call->a[2]));
}

long sys_access(struct call *call)
{
    return as(sys_faccessat, call, CWD, call->a[0], call->a[1], 0);
}

long sys_readlinkat(struct call *call)
{
    struct given given;
    char target[PATH_MAX];
    int size = (int)call->a[3];
    long length = size <= 0 ? -EINVAL
                  : !buffer(call->process, call->a[2], (unsigned)size)
                      ? -EFAULT
                      : get(&given, call, call->a[0], call->a[1]);
    if (length || (length = finish(&given, fs_readlink(given.path, target, sizeof target))) < 0)
        return length;
    length = length < size ? length : size;
    return copy_out(call->process, call->a[2], target, (size_t)length) ? -EFAULT : length;
}

long sys_readlink(struct call *call)
{
    return as(sys_readlinkat, call, CWD, call->a[0], call->a[1], call->a[2]);
}

long sys_mkdirat(struct call *call)
{
    struct given given;
    unsigned mode = (unsigned)call->a[2] & ~call->process->view.umask;
    int error = get(&given, call, call->a[0], call->a[1]);
    return error ? error : finish(&given, fs_mkdir(given.path, mode));
}

long sys_mkdir(struct call *call)
{
    return as(sys_mkdirat, call, CWD, call->a[0], call->a[1], 0);
}

long sys_unlinkat(struct call *call)
{
    struct given given;
    int flags = (int)call->a[2];
    int error = flags & ~AT_REMOVEDIR ? -EINVAL : get(&given, call, call->a[0], call->a[1]);
    return error ? error : finish(&given, fs_remove(given.path, flags));
}

long sys_unlink(struct call *call)
{
    return as(sys_unlinkat, call, CWD, call->a[0], call->number == SYS_rmdir ? AT_REMOVEDIR : 0, 0);
}

static long rename_or_link(const struct call *call, bool link)
{
    struct given from, to;
    long result = get(&from, call, call->a[0], call->a[1]);
    if (result)
        return result;
    if (!(result = get(&to, call, call->a[2], call->a[3])))
        result = finish(&to, link ? fs_link(from.path, to.path, call->a[4] & AT_SYMLINK_FOLLOW)
                                  : fs_rename(from.path, to.path));
    return finish(&from, result);
}

long sys_renameat(struct call *call)
{
    return rename_or_link(call, false);
}

long sys_rename(struct call *call)
{
    return as(sys_renameat, call, CWD, call->a[0], CWD, call->a[1]);
}

long sys_linkat(struct call *call)
{
    return (int)call->a[4] & ~(AT_SYMLINK_FOLLOW | AT_EMPTY_PATH) ? -EINVAL
                                                                  : rename_or_link(call, true);
}

long sys_link(struct call *call)
{
    return as(sys_linkat, call, CWD, call->a[0], CWD, call->a[1]);
}

long sys_symlinkat(struct call *call)
{
    struct given given;
    char target[PATH_MAX];
    int error = copy_string(call->process, target, call->a[0], sizeof target);
    if (error || (error = get(&given, call, call->a[1], call->a[2])))
        return error;
    return finish(&given, fs_symlink(given.path, target));
}

long sys_symlink(struct call *call)
{
    return as(sys_symlinkat, call, call->a[0], CWD, call->a[1], 0);
}

long sys_fchmodat(struct call *call)
{
    struct given given;
    int error = get(&given, call, call->a[0], call->a[1]);
    return error ? error : finish(&given, fs_chmod(given.path, (unsigned)call->a[2]));
}

long sys_chmod(struct call *call)
{
    return as(sys_fchmodat, call, CWD, call->a[0], call->a[1], 0);
}

static long set_descriptor_times(const struct call *call, const struct timespec times[2])
{
    struct file *file = descriptor_get(&call->process->descriptors, (int)call->a[0]);
    if (!file)
        return -EBADF;
    int error = file->changeable ? FILE_OP(file, set_times, -EPERM, times) : -EROFS;
    file_put(file);
    return error;
}

long sys_utimensat(struct call *call)
{
    struct given given;
    struct timespec times[2] = {{.tv_nsec = UTIME_NOW}, {.tv_nsec = UTIME_NOW}};
    if (call->a[2] && GET(times, call->a[2]))
        return -EFAULT;
    if (times[0].tv_nsec == UTIME_OMIT && times[1].tv_nsec == UTIME_OMIT)
        return 0; /* Linux looks no further */
    int flags = (int)call->a[3];
    if (!call->a[1] && (int)call->a[0] != AT_FDCWD)
        return flags ? -EINVAL : set_descriptor_times(call, times);
    if (flags & ~(AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH))
        return -EINVAL;
    bool follow = !(flags & AT_SYMLINK_NOFOLLOW);
    int error = get(&given, call, call->a[0], call->a[1]);
    return error ? error : finish(&given, fs_set_times(given.path, follow, times));
}

long sys_truncate(struct call *call)
{
    struct file *file;
    int error = (int64_t)call->a[1] < 0 ? -EINVAL : open_at(&file, call, CWD, call->a[0], O_WRONLY, 0);
    return error ? error : on_file(sys_ftruncate, call, file, call->a[1]);
}

long sys_statfs(struct call *call)
{
    struct file *file;
    int error = open_at(&file, call, CWD, call->a[0], O_PATH, 0);
    return error ? error : on_file(sys_fstatfs, call, file, call->a[1]);
}

int canonical_path(const struct call *call, const char *text, char canonical[PATH_MAX])
{
    struct path path;
    int error = path_get(&path, &call->process->view, &call->process->descriptors, AT_FDCWD, text);
    if (error)
        return error;
    error = fs_canonical(path, canonical);
    path_put(path);
    return error;
}

long sys_getcwd(struct call *call)
{
    char path[PATH_MAX];
    int error = buffer(call->process, call->a[0], call->a[1]) ? canonical_path(call, ".", path)
                                                              : -EFAULT;
    if (error)
        return error;
    size_t size = strlen(path) + 1;
    error = size > call->a[1] ? -ERANGE : copy_out(call->process, call->a[0], path, size);
    return error ? error : (long)size;
}

static long change_directory(struct process *process, int from, const char *text)
{
    return view_change_directory(&process->view, &process->descriptors, from, text, process->quota);
}

long sys_chdir(struct call *call)
{
    char text[PATH_MAX];
    int error = copy_string(call->process, text, call->a[0], sizeof text);
    return error ? error : change_directory(call->process, AT_FDCWD, text);
}

long sys_fchdir(struct call *call)
{
    return (int)call->a[0] < 0 ? -EBADF : change_directory(call->process, (int)call->a[0], ".");
}

long sys_umask(struct call *call)
{
    return atomic_exchange(&call->process->view.umask, call->a[0] & 0777);
}
