/* Registration N stands while its process holds a record lock on byte N, which names the process. */
#include <stdlib.h>

#include "queue.h"

#define BIT(registration) (1ull << ((unsigned)(registration) / 2 % 64))

static struct flock byte_of(int registration)
{
    return (struct flock){.l_type = F_WRLCK, .l_start = (unsigned)registration, .l_len = 1};
}

/* The registered process, or 0. */
static pid_t registered(const struct queue *queue)
{
    int registration = queue->shared->registration;
    struct flock lock = byte_of(registration);
    if (!(registration & 1) || __syscall(SYS_fcntl, queue->fd, F_OFD_GETLK, &lock))
        return 0;
    return lock.l_type == F_UNLCK ? 0 : lock.l_pid;
}

void __mq_withdraw(struct queue *queue)
{
    if (registered(queue) == __syscall(SYS_getpid))
        __mq_wake(&queue->shared->registration);
}

void __mq_notify_of_arrival(struct queue *queue)
{
    struct shared *shared = queue->shared;
    pid_t pid = registered(queue);
    if (!pid || __mq_count(queue) != 1)
        return;
    shared->notified |= BIT(shared->registration);
    __mq_wake(&shared->registration);
    siginfo_t info = {.si_signo = shared->signal, .si_code = SI_MESGQ};
    info.si_pid = (pid_t)__syscall(SYS_getpid);
    info.si_uid = (uid_t)__syscall(SYS_getuid);
    info.si_value = shared->value;
    if (info.si_signo)
        __syscall(SYS_rt_sigqueueinfo, pid, info.si_signo, &info);
}

struct listener {
    struct queue queue;
    struct sigevent event;
    int registration;
};

static void *listen_once(void *argument)
{
    struct listener self = *(struct listener *)argument;
    struct shared *shared = self.queue.shared;
    __libc_free(argument);
    while (shared->registration == self.registration)
        __futexwait(&shared->registration, self.registration, 0);
    int is_notified = !!(shared->notified & BIT(self.registration));
    __mq_unmap(&self.queue);
    if (is_notified)
        self.event.sigev_notify_function(self.event.sigev_value);
    return 0;
}

/* The thread starts with signals blocked, as musl's does, since the queue is locked. */
static int start_listener(const struct queue *queue, const struct sigevent *event)
{
    struct listener *listener = __libc_malloc(sizeof *listener);
    if (!listener)
        return -ENOMEM;
    *listener = (struct listener){.event = *event, .registration = queue->shared->registration};
    pthread_attr_t attributes = {0};
    if (event->sigev_notify_attributes)
        attributes = *event->sigev_notify_attributes;
    else
        pthread_attr_init(&attributes);
    pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
    int error = __mq_map(&listener->queue, queue->fd);
    if (!error && pthread_create(&(pthread_t){0}, &attributes, listen_once, listener)) {
        __mq_unmap(&listener->queue);
        error = -EAGAIN;
    }
    if (error)
        __libc_free(listener);
    return error;
}

static int enrol(struct queue *queue, const struct sigevent *event)
{
    struct shared *shared = queue->shared;
    if (registered(queue))
        return -EBUSY;
    if (shared->registration & 1) /* its process has closed the queue, or ended */
        __mq_wake(&shared->registration);
    int registration = (int)(shared->registration + 1u);
    struct flock earlier = {.l_type = F_UNLCK, .l_start = 1}, lock = byte_of(registration);
    __syscall(SYS_fcntl, queue->fd, F_SETLK, &earlier);
    if (__syscall(SYS_fcntl, queue->fd, F_SETLK, &lock))
        return -ENOMEM;
    shared->signal = event->sigev_notify == SIGEV_SIGNAL ? event->sigev_signo : 0;
    shared->value = event->sigev_value;
    shared->notified &= ~BIT(registration);
    shared->registration = registration;
    int error = event->sigev_notify == SIGEV_THREAD ? start_listener(queue, event) : 0;
    if (error)
        __mq_wake(&shared->registration);
    return error;
}

static int is_valid(const struct sigevent *event)
{
    if (event->sigev_notify == SIGEV_SIGNAL)
        return (unsigned)event->sigev_signo < _NSIG;
    return event->sigev_notify == SIGEV_NONE || event->sigev_notify == SIGEV_THREAD;
}

int mq_notify(mqd_t fd, const struct sigevent *event)
{
    struct queue queue;
    int error = event && !is_valid(event) ? -EINVAL : __mq_map(&queue, fd);
    if (error)
        return (int)__syscall_ret(error);
    error = __mq_lock(&queue);
    if (!error) {
        if (event)
            error = enrol(&queue, event);
        else
            __mq_withdraw(&queue);
        __mq_unlock(&queue);
    }
    __mq_unmap(&queue);
    return (int)__syscall_ret(error);
}
