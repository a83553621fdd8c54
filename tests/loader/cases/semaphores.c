#include "cases.h"

#include <limits.h>
#include <semaphore.h>

static int value(sem_t *semaphore)
{
    int count;
    return sem_getvalue(semaphore, &count) ? -1 : count;
}

CASE(a_named_semaphore_follows_posix)
{
    CHECK(sem_open("/s", 0) == SEM_FAILED && errno == ENOENT);
    sem_t *s = sem_open("/s", O_CREAT | O_EXCL, 0600, 1);
    CHECK(s != SEM_FAILED && sem_open("/s", O_CREAT, 0600, 9) == s && !sem_close(s) && value(s) == 1);
    CHECK(sem_open("/s", O_CREAT | O_EXCL, 0600, 1) == SEM_FAILED && errno == EEXIST);
    CHECK(!sem_trywait(s));
    FAILS(sem_trywait(s), EAGAIN);
    FAILS(sem_timedwait(s, &(struct timespec){1}), ETIMEDOUT);
    CHECK(!sem_unlink("/s") && !sem_post(s) && value(s) == 1);
    FAILS(sem_unlink("/s"), ENOENT);
    FAILS(sem_post(sem_open("/s", O_CREAT, 0600, INT_MAX)), EOVERFLOW);
    CHECK(value(s) == 1 && !sem_close(s));
}

ROLE(increment)
{
    sem_t *s = sem_open("/mutex", 0);
    int fd = open("/work/count", O_RDWR | O_CREAT, 0666);
    for (int i = 0, count = 0; i < 200; i++) {
        CHECK(!sem_wait(s) && pread(fd, &count, 4, 0) >= 0);
        count++;
        CHECK(pwrite(fd, &count, 4, 0) == 4 && !sem_post(s));
    }
}

CASE(a_semaphore_excludes_across_processes)
{
    int count;
    sem_t *s = sem_open("/mutex", O_CREAT, 0600, 0);
    pid_t pids[] = {start("increment", NULL), start("increment", NULL), start("increment", NULL)};
    CHECK(!sem_post(s) && !finish(pids[0]) && !finish(pids[1]) && !finish(pids[2]));
    CHECK(read(open("/work/count", O_RDONLY), &count, 4) == 4 && count == 600 && value(s) == 1);
}

ROLE(wait_on_s)
{
    sem_t *s = sem_open("/s", 0);
    ready();
    CHECK(!sem_wait(s));
}

CASE(a_waiter_that_dies_takes_no_count)
{
    sem_t *s = sem_open("/s", O_CREAT, 0600, 0);
    pid_t doomed = start_and_hear("wait_on_s", NULL), patient = start_and_hear("wait_on_s", NULL);
    CHECK(!kill(doomed, SIGKILL) && !sem_post(s) && !sem_post(s));
    CHECK(finish(doomed) == -SIGKILL && finish(patient) == 0 && value(s) == 1);
}

ROLE(scribble) { memset(sem_open("/s", 0), 0x7f, sizeof(sem_t)); }

SANDBOX_CASE(a_process_cannot_corrupt_a_count, "on Linux the count is in shared memory")
{
    sem_t *s = sem_open("/s", O_CREAT, 0600, 3);
    CHECK(!run("scribble", NULL) && value(s) == 3);
}

#if !ON_LINUX
#include <occlum.h>

ROLE(is_shut_out)
{
    CHECK(sem_open("/s", O_CREAT, 0600, 0) == SEM_FAILED && errno == EACCES);
    FAILS(sem_unlink("/s"), EACCES);
    FAILS(syscall(1003 /* sem_post */, 0), EACCES); /* on the descriptor that it inherited */
}

ROLE(is_let_in)
{
    sem_t *s = sem_open("/s", 0);
    CHECK(s != SEM_FAILED && !sem_post(s));
    FAILS(occlum_sem_allow(s, (unsigned char[32]){0}), EACCES);
    FAILS(sem_unlink("/s"), EACCES);
}

SANDBOX_CASE(other_keys_need_a_place_on_the_access_list, "signatures")
{
    unsigned char key_id[32];
    sem_t *s = sem_open("/s", O_CREAT, 0666, 0);
    CHECK(!finish(start_as("/bin/stranger", "is_shut_out", NULL, 3, 1)) && value(s) == 0);
    CHECK(read(open("/bin/stranger.id", O_RDONLY), key_id, 32) == 32 && !occlum_sem_allow(s, key_id));
    CHECK(!finish(start_as("/bin/stranger", "is_let_in", NULL, 0, 1)) && value(s) == 1);
}
#endif
