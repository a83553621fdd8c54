/* Clocks, randomness, identity and the log. */
#include "platform/linux/linux.h"

#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/random.h>

int64_t platform_now(int clock)
{
    struct timespec time = {0};
    clock_gettime(clock, &time);
    return time.tv_sec * SECOND + time.tv_nsec;
}

int64_t platform_resolution(int clock)
{
    struct timespec time = {0};
    clock_getres(clock, &time);
    return time.tv_sec * SECOND + time.tv_nsec;
}

int platform_sleep(const struct cpu *cpu, int clock, int64_t deadline)
{
    struct timespec time;
    if (!host_timespec(&time, deadline))
        return (int)host_block(cpu, SYS_pause, 0, 0, 0, 0, 0, 0);
    return (int)host_block(cpu, SYS_clock_nanosleep, clock, TIMER_ABSTIME, (long)&time, 0, 0, 0);
}

long platform_random_some(void *buffer, size_t size)
{
    /* Not libc's getrandom, which may fill the buffer without the kernel, and so fault. */
    return host(syscall(SYS_getrandom, buffer, size, 0));
}

void platform_random(void *buffer, size_t size)
{
    for (size_t done = 0; done < size;) {
        ssize_t got = getrandom((char *)buffer + done, size - done, 0);
        if (got < 0 && errno != EINTR)
            abort();
        done += got < 0 ? 0 : (size_t)got;
    }
}

void platform_identity(unsigned *user, unsigned *group)
{
    *user = geteuid();
    *group = getegid();
}

int platform_open(const char *path, int flags)
{
    return (int)host(open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY | flags));
}

void platform_log(int file, const char *line, size_t size, const _Atomic bool *given_up)
{
    while (poll(&(struct pollfd){file, POLLOUT, 0}, 1, 1000) <= 0)
        if (*given_up)
            return;
    if (write(file, line, size) < 0)
        return; /* there is nowhere left to say so */
}
