/* The calls that take a path. Each finds its place, and then acts without following a link. */
#include "syscalls/calls.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/statfs.h>
#include <unistd.h>

#define CWD ((uint64_t)AT_FDCWD)

enum intent { TO_READ = 0, FOLLOW = 1, TO_CHANGE = 2, TO_CREATE = 4 | TO_CHANGE };

static int find(struct place *place, const struct call *call, uint64_t from, uint64_t address,
                int intent)
{
    char path[PATH_MAX];
    int error = copy_string(call->process, path, address, sizeof path);
    if (error || (error = place_find(place, call->process, (int)from, path, intent & FOLLOW)))
        return error;
    if (!(intent & TO_CHANGE) || (place->grant && !place->grant->read_only))
        return 0;
    struct stat status;
    error = (intent & TO_CREATE) == TO_CREATE && !place_stat(place, &status) ? -EEXIST : -EROFS;
    place_release(place);
    return error;
}

static long finish(const struct place *place, long result)
{
    place_release(place);
    return result;
}

/* Serves an old call as the newer one, with other arguments. */
static long as(long (*serve)(struct call *), const struct call *call, uint64_t a, uint64_t b,
               uint64_t c, uint64_t d)
{
    return serve(&(struct call){call->thread, call->process, call->number, {a, b, c, d}, NULL});
}

static int open_at(struct file **file, const struct call *call, uint64_t from, uint64_t address,
                   int flags, unsigned mode)
{
    char path[PATH_MAX];
    int error = copy_string(call->process, path, address, sizeof path);
    return error ? error : file_open(file, call->process, (int)from, path, flags, mode);
}

long sys_openat(struct call *call)
{
    struct file *file;
    int error = open_at(&file, call, call->a[0], call->a[1], (int)call->a[2], (unsigned)call->a[3]);
    return error ? error : descriptor_add(call->process, file, 0, call->a[2] & O_CLOEXEC);
}

long sys_open(struct call *call)
{
    return as(sys_openat, call, CWD, call->a[0], call->a[1], call->a[2]);
}

/* Serves a call on a file that has no descriptor, and releases the file. */
static long on_file(long (*serve)(struct call *), const struct call *call, long number,
                    struct file *file, uint64_t argument)
{
    if (!file)
        return -EBADF;
    long result =
        serve(&(struct call){call->thread, call->process, (uint64_t)number, {0, argument}, file});
    file_put(file);
    return result;
}

long sys_newfstatat(struct call *call)
{
    char first;
    if ((call->a[3] & AT_EMPTY_PATH) && !GET(first, call->a[1]) && !first)
        return on_file(sys_fstat, call, SYS_fstat, descriptor_get(call->process, (int)call->a[0]),
                       call->a[2]);
    struct place place;
    struct stat status;
    long error = find(&place, call, call->a[0], call->a[1],
                      call->a[3] & AT_SYMLINK_NOFOLLOW ? TO_READ : FOLLOW);
    if (error || (error = finish(&place, place_stat(&place, &status))))
        return error;
    return PUT(call->a[2], status);
}

long sys_stat(struct call *call)
{
    return as(sys_newfstatat, call, CWD, call->a[0], call->a[1],
              call->number == SYS_lstat ? AT_SYMLINK_NOFOLLOW : 0);
}

long sys_faccessat(struct call *call)
{
    struct place place;
    int mode = (int)call->a[2];
    long result = find(&place, call, call->a[0], call->a[1], FOLLOW);
    if (result)
        return result;
    if (place.directory >= 0)
        result = host(faccessat(place.directory, place.name, mode, AT_SYMLINK_NOFOLLOW));
    if (!result && (mode & W_OK) &&
        (!place.grant || (place.grant->read_only && !place.grant->device)))
        result = -EROFS;
    return finish(&place, result);
}

long sys_access(struct call *call)
{
    return as(sys_faccessat, call, CWD, call->a[0], call->a[1], 0);
}

long sys_readlinkat(struct call *call)
{
    struct place place;
    int size = (int)call->a[3];
    char *target = buffer(call->process, call->a[2], (unsigned)size);
    int error = size <= 0 ? -EINVAL
                : !target ? -EFAULT
                          : find(&place, call, call->a[0], call->a[1], TO_READ);
    if (error)
        return error;
    if (place.directory < 0)
        return -EINVAL;
    return finish(&place, host(syscall(SYS_readlinkat, place.directory, place.name, target, size)));
}

long sys_readlink(struct call *call)
{
    return as(sys_readlinkat, call, CWD, call->a[0], call->a[1], call->a[2]);
}

long sys_mkdirat(struct call *call)
{
    struct place place;
    int error = find(&place, call, call->a[0], call->a[1], TO_CREATE);
    mode_t mode = call->a[2] & 01777 & ~call->process->umask;
    return error ? error : finish(&place, host(mkdirat(place.directory, place.name, mode)));
}

long sys_mkdir(struct call *call)
{
    return as(sys_mkdirat, call, CWD, call->a[0], call->a[1], 0);
}

long sys_unlinkat(struct call *call)
{
    struct place place;
    int error = find(&place, call, call->a[0], call->a[1], TO_CHANGE);
    int flags = (int)call->a[2] & AT_REMOVEDIR;
    return error ? error : finish(&place, host(unlinkat(place.directory, place.name, flags)));
}

long sys_unlink(struct call *call)
{
    return as(sys_unlinkat, call, CWD, call->a[0], call->number == SYS_rmdir ? AT_REMOVEDIR : 0, 0);
}

/*
 * Both names must be writable, or a link would make a read-only file writable. A grant, and each
 * directory on the way to one, has the name ".", which the host will not rename.
 */
static long rename_or_link(const struct call *call, bool link)
{
    struct place from, to;
    int follow = link && (call->a[4] & AT_SYMLINK_FOLLOW) ? FOLLOW : 0;
    long result = find(&from, call, call->a[0], call->a[1], TO_CHANGE | follow);
    if (result)
        return result;
    if (!(result = find(&to, call, call->a[2], call->a[3], link ? TO_CREATE : TO_CHANGE)))
        result =
            finish(&to, host(link ? linkat(from.directory, from.name, to.directory, to.name, 0)
                                  : renameat(from.directory, from.name, to.directory, to.name)));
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
    return rename_or_link(call, true);
}

long sys_link(struct call *call)
{
    return as(sys_linkat, call, CWD, call->a[0], CWD, call->a[1]);
}

long sys_symlinkat(struct call *call)
{
    struct place place;
    char target[PATH_MAX];
    int error = copy_string(call->process, target, call->a[0], sizeof target);
    if (error || (error = find(&place, call, call->a[1], call->a[2], TO_CREATE)))
        return error;
    return finish(&place, host(symlinkat(target, place.directory, place.name)));
}

long sys_symlink(struct call *call)
{
    return as(sys_symlinkat, call, call->a[0], CWD, call->a[1], 0);
}

/* Never the set-user-ID and set-group-ID bits. */
long sys_fchmodat(struct call *call)
{
    struct place place;
    int error = find(&place, call, call->a[0], call->a[1], TO_CHANGE | FOLLOW);
    if (error)
        return error;
    mode_t mode = call->a[2] & 01777;
    return finish(&place, host(fchmodat(place.directory, place.name, mode, AT_SYMLINK_NOFOLLOW)));
}

long sys_chmod(struct call *call)
{
    return as(sys_fchmodat, call, CWD, call->a[0], call->a[1], 0);
}

long sys_utimensat(struct call *call)
{
    struct timespec times[2] = {{.tv_nsec = UTIME_NOW}, {.tv_nsec = UTIME_NOW}};
    if (call->a[2] && GET(times, call->a[2]))
        return -EFAULT;
    if (!call->a[1]) {
        struct file *file = descriptor_get(call->process, (int)call->a[0]);
        if (!file)
            return -EBADF;
        long result = file->changeable ? host(futimens(file->host, times)) : -EROFS;
        file_put(file);
        return result;
    }
    struct place place;
    int follow = call->a[3] & AT_SYMLINK_NOFOLLOW ? 0 : FOLLOW;
    int error = find(&place, call, call->a[0], call->a[1], TO_CHANGE | follow);
    if (error)
        return error;
    return finish(&place, host(utimensat(place.directory, place.name, times, AT_SYMLINK_NOFOLLOW)));
}

long sys_truncate(struct call *call)
{
    struct file *file;
    int error = open_at(&file, call, CWD, call->a[0], O_WRONLY, 0);
    return error ? error : on_file(sys_fsync, call, SYS_ftruncate, file, call->a[1]);
}

long sys_statfs(struct call *call)
{
    struct file *file;
    int error = open_at(&file, call, CWD, call->a[0], O_PATH, 0);
    return error ? error : on_file(sys_fstatfs, call, SYS_fstatfs, file, call->a[1]);
}

long sys_getcwd(struct call *call)
{
    struct process *process = call->process;
    if (!buffer(process, call->a[0], call->a[1]))
        return -EFAULT;
    mutex_lock(&process->files_lock);
    const char *cwd = process->cwd[0] ? process->cwd : "/";
    size_t size = strlen(cwd) + 1;
    int error = size > call->a[1] ? -ERANGE : copy_out(process, call->a[0], cwd, size);
    mutex_unlock(&process->files_lock);
    return error ? error : (long)size;
}

long sys_chdir(struct call *call)
{
    char path[PATH_MAX];
    int error = copy_string(call->process, path, call->a[0], sizeof path);
    return error ? error : change_directory(call->process, AT_FDCWD, path);
}

long sys_fchdir(struct call *call)
{
    return (int)call->a[0] < 0 ? -EBADF : change_directory(call->process, (int)call->a[0], ".");
}

long sys_umask(struct call *call)
{
    return atomic_exchange(&call->process->umask, call->a[0] & 0777);
}
