/* POSIX message queues. On Linux their names are the host's, so each case makes its own. */
#include "cases.h"

#include <mqueue.h>
#include <semaphore.h>
#include <sys/random.h>

static char name[32];

static mqd_t new_queue(int flags, long slots)
{
    unsigned long number;
    CHECK(getrandom(&number, sizeof number, 0) == sizeof number);
    sprintf(name, "/case-%lx", number);
    struct mq_attr size = {.mq_maxmsg = slots, .mq_msgsize = 8};
    return mq_open(name, O_CREAT | O_EXCL | flags, 0600, &size);
}

static int receives(mqd_t queue, const char *expected, unsigned expected_priority)
{
    char text[9] = {0};
    unsigned priority;
    return mq_receive(queue, text, 8, &priority) == (ssize_t)strlen(expected) &&
           !strcmp(text, expected) && priority == expected_priority;
}

static void ignore(int signal, siginfo_t *info, void *context) {}

CASE(a_queue_gives_messages_by_priority_and_then_by_age)
{
    mqd_t queue = new_queue(O_RDWR | O_NONBLOCK, 3);
    struct mq_attr state;
    CHECK(!mq_unlink(name));
    CHECK(!mq_send(queue, "low", 3, 1) && !mq_send(queue, "high", 4, 9));
    CHECK(!mq_send(queue, "later", 5, 1));
    FAILS(mq_send(queue, "full", 4, 1), EAGAIN);
    CHECK(!mq_getattr(queue, &state) && state.mq_curmsgs == 3 && state.mq_maxmsg == 3);
    CHECK(state.mq_msgsize == 8 && state.mq_flags == O_NONBLOCK);
    CHECK(receives(queue, "high", 9) && receives(queue, "low", 1) && !mq_send(queue, "", 0, 1));
    CHECK(receives(queue, "later", 1) && receives(queue, "", 1));
    FAILS(mq_receive(queue, (char[8]){0}, 8, 0), EAGAIN);
    CHECK(!mq_setattr(queue, &(struct mq_attr){0}, 0));
    FAILS(mq_timedreceive(queue, (char[8]){0}, 8, 0, &(struct timespec){1, 0}), ETIMEDOUT);
    handle(SIGALRM, ignore, 0);
    tick_every(1000);
    FAILS(mq_receive(queue, (char[8]){0}, 8, 0), EINTR);
}

CASE(a_queue_refuses_what_linux_refuses)
{
    FAILS(new_queue(O_RDWR, 0), EINVAL);
    FAILS(mq_open(name, O_RDWR), ENOENT);
    mqd_t out = new_queue(O_WRONLY, 1), in = mq_open(name, O_RDONLY);
    FAILS(mq_open(name, O_CREAT | O_EXCL | O_RDWR, 0600, 0), EEXIST);
    CHECK(!mq_unlink(name));
    FAILS(mq_unlink(name), ENOENT);
    FAILS(mq_open("/a/b", O_RDWR), EACCES);
    FAILS(mq_send(in, "x", 1, 0), EBADF);
    FAILS(mq_send(1, "x", 1, 0), EBADF);
    FAILS(mq_receive(out, (char[8]){0}, 8, 0), EBADF);
    FAILS(mq_send(out, "123456789", 9, 0), EMSGSIZE);
    FAILS(mq_receive(in, (char[8]){0}, 7, 0), EMSGSIZE);
    FAILS(mq_send(out, "x", 1, 32768), EINVAL);
    FAILS(mq_timedreceive(in, (char[8]){0}, 8, 0, &(struct timespec){0, -1}), EINVAL);
}

enum { MESSAGES = 300 };

static void *send_numbers(void *queue)
{
    for (long i = 1; i <= MESSAGES; i++)
        CHECK(!mq_send((mqd_t)(long)queue, (char *)&i, sizeof i, 0));
    return 0;
}

ROLE(queue_sender)
{
    void *queue = (void *)(long)mq_open(argument, O_WRONLY);
    pthread_t other = in_thread(send_numbers, queue);
    send_numbers(queue);
    join(other);
}

CASE(a_queue_loses_nothing_between_processes_and_threads)
{
    mqd_t queue = new_queue(O_RDONLY, 2);
    pid_t first = start("queue_sender", name), second = start("queue_sender", name);
    long sum = 0, number;
    for (int i = 0; i < 4 * MESSAGES; i++, sum += number)
        CHECK(mq_receive(queue, (char *)&number, sizeof number, 0) == sizeof number);
    CHECK(!mq_unlink(name) && sum == 2 * MESSAGES * (MESSAGES + 1));
    CHECK(finish(first) == 0 && finish(second) == 0);
}

ROLE(queue_registrant)
{
    exit(mq_notify(mq_open(argument, O_RDONLY), &(struct sigevent){.sigev_notify = SIGEV_NONE})
             ? errno
             : 0);
}

ROLE(queue_poker) { CHECK(!mq_send(mq_open(argument, O_WRONLY), "poke", 4, 0)); }

static void post(union sigval value) { sem_post(value.sival_ptr); }

CASE(a_queue_notifies_one_process_once)
{
    mqd_t queue = new_queue(O_RDWR, 4);
    struct sigevent event = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGUSR1};
    event.sigev_value.sival_int = 7;
    sigset_t set = {{1 << (SIGUSR1 - 1)}};
    siginfo_t info;
    CHECK(!sigprocmask(SIG_BLOCK, &set, 0));
    CHECK(run("queue_registrant", name) == 0); /* which ends with its process */
    CHECK(!mq_notify(queue, &event) && run("queue_registrant", name) == EBUSY);
    CHECK(run("queue_poker", name) == 0 && sigwaitinfo(&set, &info) == SIGUSR1);
    CHECK(info.si_code == SI_MESGQ && info.si_value.sival_int == 7);
    CHECK(run("queue_registrant", name) == 0 && !mq_unlink(name));

    CHECK(!mq_notify(queue, &event) && !mq_send(queue, "second", 6, 0)); /* it was not empty */
    FAILS(sigtimedwait(&set, 0, &(struct timespec){0}), EAGAIN);
    FAILS(mq_notify(queue, &event), EBUSY);
    CHECK(!mq_notify(queue, 0) && receives(queue, "poke", 0) && receives(queue, "second", 0));

    static sem_t called;
    CHECK(!sem_init(&called, 0, 0));
    event = (struct sigevent){.sigev_notify = SIGEV_THREAD, .sigev_value.sival_ptr = &called};
    event.sigev_notify_function = post;
    CHECK(!mq_notify(queue, &event) && !mq_send(queue, "x", 1, 0) && !sem_wait(&called));
}
