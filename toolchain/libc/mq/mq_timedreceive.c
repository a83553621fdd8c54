#include <string.h>

#include "queue.h"

struct place {
    char *text;
    unsigned *priority;
};

static int comes_before(const struct slot *a, const struct slot *b)
{
    return a->priority != b->priority ? a->priority > b->priority : a->turn < b->turn;
}

static long take(struct queue *queue, void *argument)
{
    const struct place *place = argument;
    struct slot *first = 0;
    for (size_t i = 0; i < queue->geometry.slots; i++) {
        struct slot *slot = slot_at(queue, i);
        if (slot->turn && (!first || comes_before(slot, first)))
            first = slot;
    }
    if (!first)
        return -EAGAIN;
    long length = first->length;
    if (length > queue->geometry.message_size)
        length = -EBADMSG;
    else
        memcpy(place->text, first->text, length);
    if (place->priority)
        *place->priority = first->priority;
    __mq_wake(&queue->shared->departures);
    first->turn = 0;
    return length;
}

ssize_t mq_timedreceive(mqd_t fd, char *restrict text, size_t room, unsigned *restrict priority,
                        const struct timespec *restrict deadline)
{
    struct queue queue;
    long result = __mq_map(&queue, fd);
    if (result)
        return __syscall_ret(result);
    if (queue.mode == O_WRONLY)
        result = -EBADF;
    else if (room < queue.geometry.message_size)
        result = -EMSGSIZE;
    else
        result = __mq_until_done(&queue, take, &(struct place){text, priority},
                                 &queue.shared->arrivals, deadline);
    __mq_unmap(&queue);
    return __syscall_ret(result);
}
