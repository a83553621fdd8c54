#include <string.h>

#include "queue.h"

struct message {
    const char *text;
    size_t length;
    unsigned priority;
};

static long add(struct queue *queue, void *argument)
{
    const struct message *message = argument;
    for (size_t i = 0; i < queue->geometry.slots; i++) {
        struct slot *slot = slot_at(queue, i);
        if (slot->turn)
            continue;
        memcpy(slot->text, message->text, message->length);
        slot->length = message->length;
        slot->priority = message->priority;
        /* Receivers are woken first, and wait for the lock, in case this process is killed. */
        int receivers = __mq_wake(&queue->shared->arrivals);
        slot->turn = ++queue->shared->last_turn;
        if (receivers <= 0)
            __mq_notify_of_arrival(queue);
        return 0;
    }
    return -EAGAIN;
}

int mq_timedsend(mqd_t fd, const char *text, size_t length, unsigned priority,
                 const struct timespec *deadline)
{
    struct queue queue;
    long result = priority >= MQ_PRIO_MAX ? -EINVAL : __mq_map(&queue, fd);
    if (result)
        return (int)__syscall_ret(result);
    if (queue.mode == O_RDONLY)
        result = -EBADF;
    else if (length > queue.geometry.message_size)
        result = -EMSGSIZE;
    else
        result = __mq_until_done(&queue, add, &(struct message){text, length, priority},
                                 &queue.shared->departures, deadline);
    __mq_unmap(&queue);
    return (int)__syscall_ret(result);
}
