/* Clocks and the log. */
#include "platform/linux/linux.h"

#include <poll.h>

int64_t platform_now(int clock)
{
    struct timespec time = {0};
    clock_gettime(clock, &time);
    return time.tv_sec * SECOND + time.tv_nsec;
}

void platform_log(int file, const char *line, size_t size, const _Atomic bool *given_up)
{
    while (poll(&(struct pollfd){file, POLLOUT, 0}, 1, 1000) <= 0)
        if (*given_up)
            return;
    if (write(file, line, size) < 0)
        return; /* there is nowhere left to say so */
}
