/* timerfd. The timer is the host's. */
#ifndef FILE_TIMER_H
#define FILE_TIMER_H

#include "file/file.h"

int timer_file_new(struct file **file, struct quota *quota, int clock, int flags);

/* Reads the setting, and changes it if `wanted` is not NULL. -EINVAL for another kind of file. */
int timer_file_exchange(struct file *file, int flags, const struct itimerspec *wanted,
                        struct itimerspec *old);

#endif
