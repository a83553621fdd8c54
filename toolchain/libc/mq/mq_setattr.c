#include "queue.h"

int mq_setattr(mqd_t fd, const struct mq_attr *restrict new, struct mq_attr *restrict old)
{
    struct queue queue;
    int error = new && new->mq_flags & ~(long)O_NONBLOCK ? -EINVAL : __mq_map(&queue, fd);
    if (error)
        return (int)__syscall_ret(error);
    error = __mq_lock(&queue);
    if (!error) {
        long flags = __syscall(SYS_fcntl, fd, F_GETFL) & O_NONBLOCK;
        if (new)
            error = (int)__syscall(SYS_fcntl, fd, F_SETFL, new->mq_flags);
        if (old)
            *old = (struct mq_attr){flags, queue.geometry.slots, queue.geometry.message_size,
                                    __mq_count(&queue)};
        __mq_unlock(&queue);
    }
    __mq_unmap(&queue);
    return (int)__syscall_ret(error);
}
