/* The runtime lets a socket take over a file that none is bound to, which Linux does not. */
#include <errno.h>
#include <stddef.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#include "syscall.h"

int bind(int fd, const struct sockaddr *address, socklen_t size)
{
    const size_t start = offsetof(struct sockaddr_un, sun_path);
    char path[sizeof(struct sockaddr_un)] = "";
    struct stat status;
    int saved = errno;
    if (address && size > start && size <= sizeof path && address->sa_family == AF_UNIX)
        memcpy(path, (const char *)address + start, size - start);
    if (path[0] && !lstat(path, &status))
        return __syscall_ret(-EADDRINUSE);
    errno = saved;
    return socketcall(bind, fd, address, size, 0, 0, 0);
}
