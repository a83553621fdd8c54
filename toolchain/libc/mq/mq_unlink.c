#include "queue.h"

int mq_unlink(const char *name)
{
    char path[PATH_MAX];
    int error = __mq_path(name, path);
    if (!error)
        error = (int)__syscall(SYS_unlink, path);
    return (int)__syscall_ret(error == -EPERM ? -EACCES : error);
}
