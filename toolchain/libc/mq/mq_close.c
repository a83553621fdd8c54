#include "queue.h"

int mq_close(mqd_t fd)
{
    struct queue queue;
    if (!__mq_map(&queue, fd)) {
        if (!__mq_lock(&queue)) {
            __mq_withdraw(&queue);
            __mq_unlock(&queue);
        }
        __mq_unmap(&queue);
    }
    return (int)__syscall_ret(__mq_close(fd));
}
