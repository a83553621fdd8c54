#include "file/timer.h"

#include "file/host_file.h"

static const struct file_ops timer_ops = {
    HOST_FILE_OPS,
    .kind = "anon_inode:[timerfd]",
    .read = host_stream_read,
    .set_flag = host_file_set_flag,
    .readiness = host_file_handle,
};

int timer_file_new(struct file **file, struct quota *quota, int clock, int flags)
{
    if (clock == CLOCK_REALTIME_ALARM || clock == CLOCK_BOOTTIME_ALARM) /* which wake the host */
        return -EPERM;
    return host_file_new(file, &timer_ops, sizeof(struct host_file), quota,
                         O_RDWR | (flags & O_NONBLOCK), platform_timer_new(clock, flags));
}

int timer_file_exchange(struct file *file, int flags, const struct itimerspec *wanted,
                        struct itimerspec *old)
{
    return file->ops == &timer_ops
               ? platform_timer_exchange(host_file_handle(file), flags, wanted, old)
               : -EINVAL;
}
