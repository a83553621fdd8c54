/* Names in the host's directories. */
#include "platform/linux/linux.h"

#include <linux/openat2.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/xattr.h>

#define ALWAYS (O_NOFOLLOW | O_NOCTTY | O_CLOEXEC)

static _Atomic unsigned host_umask = 0777; /* as platform_umask last saw it */

int platform_path_open(int directory, const char *name, int flags)
{
    return (int)host(openat(directory, name, (flags & ~O_CREAT) | ALWAYS, 0));
}

int platform_path_stat(int directory, const char *name, struct stat *status)
{
    return (int)host(fstatat(directory, name, status, AT_SYMLINK_NOFOLLOW));
}

int platform_path_access(int directory, const char *name, int mode)
{
    return (int)host(faccessat(directory, name, mode, AT_SYMLINK_NOFOLLOW));
}

long platform_path_readlink(int directory, const char *name, char *target, size_t size)
{
    return host(readlinkat(directory, name, target, size));
}

int platform_path_symlink(int directory, const char *name, const char *target)
{
    return (int)host(symlinkat(target, directory, name));
}

int platform_path_remove(int directory, const char *name, bool is_directory)
{
    return (int)host(unlinkat(directory, name, is_directory ? AT_REMOVEDIR : 0));
}

int platform_path_rename(int directory, const char *name, int to_directory, const char *to_name,
                         unsigned flags)
{
    return (int)host(renameat2(directory, name, to_directory, to_name, flags));
}

int platform_path_link(int directory, const char *name, int to_directory, const char *to_name)
{
    return (int)host(linkat(directory, name, to_directory, to_name, 0));
}

int platform_path_set_times(int directory, const char *name, const struct timespec times[2])
{
    return (int)host(utimensat(directory, name, times, AT_SYMLINK_NOFOLLOW));
}

/* In such a directory Linux applies the list in place of the umask. */
static bool has_default_acl(int directory)
{
    int readable = platform_path_open(directory, ".", O_RDONLY);
    if (readable < 0)
        return false;
    bool found = fgetxattr(readable, "system.posix_acl_default", NULL, 0) > 0;
    close(readable);
    return found;
}

/* The umask belongs to the whole host process, so what it takes from a new file is given back. */
static bool is_masked(int directory, unsigned mode)
{
    return (mode & host_umask) && !has_default_acl(directory);
}

int platform_path_create(int directory, const char *name, int flags, unsigned mode)
{
    int file = (int)host(openat(directory, name, flags | O_CREAT | O_EXCL | ALWAYS, mode));
    if (file >= 0 && is_masked(directory, mode))
        fchmod(file, mode);
    return file;
}

/* The mode is set through a handle, since another thread may give the name to a regular file. */
int platform_path_mkdir(int directory, const char *name, unsigned mode)
{
    struct stat status;
    bool masked = is_masked(directory, mode);
    int error = (int)host(mkdirat(directory, name, masked ? mode | S_IRUSR : mode));
    int made = masked && !error ? platform_path_open(directory, name, O_RDONLY | O_DIRECTORY) : -1;
    if (made < 0)
        return error;
    if (!fstat(made, &status))
        fchmod(made, mode | (status.st_mode & S_ISGID));
    close(made);
    return 0;
}

int platform_path_mknod(int directory, const char *name, unsigned mode)
{
    struct stat status;
    if (!S_ISREG(mode) && !S_ISFIFO(mode) && !S_ISSOCK(mode))
        return -EPERM;
    int error = (int)host(mknodat(directory, name, mode, 0));
    int made =
        !error && is_masked(directory, mode) ? platform_path_open(directory, name, O_PATH) : -1;
    if (made < 0)
        return error;
    if (!fstat(made, &status) && (status.st_mode & S_IFMT) == (mode & S_IFMT))
        platform_file_chmod(made, mode & ~S_IFMT);
    close(made);
    return 0;
}

/* Linux's OPENAT2_REGULAR, and the EFTYPE that it gives, are newer than most headers. */
#define ONLY_REGULAR (UINT64_C(1) << 32)
enum { NOT_REGULAR = 134 };

static int open_regular(int directory, const char *name, int flags)
{
    const struct open_how how = {
        .flags = ONLY_REGULAR | ALWAYS | (unsigned)flags,
        .resolve = RESOLVE_BENEATH | RESOLVE_NO_SYMLINKS | RESOLVE_NO_XDEV,
    };
    return (int)host_call(NULL, SYS_openat2, directory, (long)name, (long)&how, sizeof how);
}

/* The flag is used only once it has been seen to refuse a directory. */
int platform_path_open_regular(int directory, const char *name, int flags)
{
    static _Atomic enum { UNTRIED, WORKS, MISSING } support;
    if (support == UNTRIED) {
        int result = open_regular(directory, ".", O_RDONLY);
        if (result >= 0)
            close(result);
        if (result != -EACCES && result != -EMFILE && result != -ENFILE)
            support = result == -NOT_REGULAR ? WORKS : MISSING;
    }
    return support == WORKS ? open_regular(directory, name, flags) : -ENOSYS;
}

int platform_path_beneath(int directory, const char *path)
{
    static _Atomic bool missing; /* before Linux 5.6, and under qemu 7.2 */
    const struct open_how how = {
        .flags = O_PATH | O_DIRECTORY | O_CLOEXEC,
        .resolve = RESOLVE_BENEATH | RESOLVE_NO_SYMLINKS | RESOLVE_NO_XDEV,
    };
    if (missing)
        return -ENOSYS;
    int result = (int)host(syscall(SYS_openat2, directory, path, &how, sizeof how));
    if (result == -ENOSYS)
        missing = true;
    return result;
}

int platform_path_resolve(const char *path, char resolved[PATH_MAX])
{
    if (!realpath(path, resolved))
        return -errno;
    return (int)host(open(path, O_PATH | O_DIRECTORY | O_CLOEXEC));
}

int platform_path_current(char path[PATH_MAX])
{
    return getcwd(path, PATH_MAX) ? 0 : -errno;
}

unsigned platform_umask(void)
{
    static const char label[] = "\nUmask:";
    char text[256] = ""; /* it is the second line */
    int status = open("/proc/self/status", O_RDONLY | O_CLOEXEC);
    if (status < 0)
        return 077;
    const char *line = read(status, text, sizeof text - 1) > 0 ? strstr(text, label) : NULL;
    close(status);
    return line ? host_umask = (unsigned)strtoul(line + strlen(label), NULL, 8) : 077;
}
