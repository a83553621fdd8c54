#include "check.h"
#include <sys/timerfd.h>

int main(void)
{
    int timer = timerfd_create(CLOCK_MONOTONIC, 0);
    unsigned long ticks;
    CHECK(!timerfd_settime(timer, 0, &(struct itimerspec){.it_value = {0, 1000000}}, 0));
    CHECK(poll(&(struct pollfd){timer, POLLIN, 0}, 1, -1) == 1 && read(timer, &ticks, 8) == 8 && ticks == 1);
}
