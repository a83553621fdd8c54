/* The calls that take a path. */
#include "syscalls/files/given.h"

#include <string.h>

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
    if (error ||
        (error = open_at(&file, call, call->a[0], call->a[1], (int)call->a[2], (unsigned)call->a[3])))
        return error;
    if ((error = FILE_OP(file, await_peer, 0, &call->thread->waiter)))
        file_put(file);
    return error ? error : add_file(call, file, call->a[2] & O_CLOEXEC);
}

long sys_open(struct call *call)
{
    return AS(sys_openat, CWD, call->a[0], call->a[1], call->a[2]);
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
    return AS(sys_readlinkat, CWD, call->a[0], call->a[1], call->a[2]);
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
    return AS(sys_mkdirat, CWD, call->a[0], call->a[1]);
}

long sys_mknodat(struct call *call)
{
    struct given given;
    unsigned mode = (unsigned)call->a[2] & ~call->process->view.umask;
    int error = get(&given, call, call->a[0], call->a[1]);
    return error ? error : finish(&given, fs_mknod(given.path, mode));
}

long sys_mknod(struct call *call)
{
    return AS(sys_mknodat, CWD, call->a[0], call->a[1]);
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
    return AS(sys_unlinkat, CWD, call->a[0], call->number == SYS_rmdir ? AT_REMOVEDIR : 0);
}

static long rename_or_link(const struct call *call, bool link)
{
    struct given from, to;
    long result = get(&from, call, call->a[0], call->a[1]);
    if (result)
        return result;
    if (!(result = get(&to, call, call->a[2], call->a[3])))
        result = finish(&to, link ? fs_link(from.path, to.path, call->a[4] & AT_SYMLINK_FOLLOW)
                                  : fs_rename(from.path, to.path, (unsigned)call->a[4]));
    return finish(&from, result);
}

long sys_renameat2(struct call *call)
{
    return rename_or_link(call, false);
}

long sys_renameat(struct call *call)
{
    return AS(sys_renameat2, call->a[0], call->a[1], call->a[2], call->a[3]);
}

long sys_rename(struct call *call)
{
    return AS(sys_renameat, CWD, call->a[0], CWD, call->a[1]);
}

long sys_linkat(struct call *call)
{
    return (int)call->a[4] & ~(AT_SYMLINK_FOLLOW | AT_EMPTY_PATH) ? -EINVAL
                                                                  : rename_or_link(call, true);
}

long sys_link(struct call *call)
{
    return AS(sys_linkat, CWD, call->a[0], CWD, call->a[1]);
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
    return AS(sys_symlinkat, call->a[0], CWD, call->a[1]);
}

long sys_truncate(struct call *call)
{
    struct given given;
    struct file *file;
    int error = (int64_t)call->a[1] < 0 ? -EINVAL : get(&given, call, CWD, call->a[0]);
    if (error)
        return error;
    error = fs_open_to_truncate(&file, given.path, call->process->quota);
    return finish(&given, error ? error : on_file(sys_ftruncate, call, file, call->a[1]));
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
