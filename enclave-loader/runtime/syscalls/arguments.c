/* Arguments that are more than a fixed number of bytes at a pointer. */
#include "syscalls/calls.h"

#include <string.h>

int copy_string(const struct process *process, char *to, uint64_t address, size_t capacity)
{
    for (size_t done = 0, size; done < capacity; done += size) {
        size = 256 - (address + done) % 256; /* never across a page, which may not be mapped */
        size = size < capacity - done ? size : capacity - done;
        if (copy_in(process, to + done, address + done, size))
            return -EFAULT;
        if (memchr(to + done, 0, size))
            return 0;
    }
    return -ENAMETOOLONG;
}

int copy_vectors(const struct process *process, struct iovec to[IOV_MAX], uint64_t address,
                 uint64_t count)
{
    if (count > IOV_MAX)
        return -EINVAL;
    if (copy_in(process, to, address, count * sizeof *to))
        return -EFAULT;
    for (uint64_t i = 0; i < count; i++)
        if (!(to[i].iov_base = buffer(process, (uint64_t)to[i].iov_base, to[i].iov_len)))
            return -EFAULT;
    return 0;
}

int64_t read_timeout(const struct call *call, uint64_t address)
{
    struct timespec given;
    if (!address)
        return NEVER;
    if (GET(given, address))
        return -EFAULT;
    int64_t time = from_timespec(given);
    return time < 0 ? -EINVAL : time;
}
