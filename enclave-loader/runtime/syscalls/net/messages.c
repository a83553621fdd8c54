/* The calls that send and receive, with the descriptors that a message may pass. */
#include "syscalls/net/sockets.h"

#include <string.h>

/* Enough for MAX_PASSED descriptors. */
struct control {
    alignas(struct cmsghdr) uint8_t bytes[2048];
};

static struct message message_of(const struct call *call, struct iovec *vectors, size_t count,
                                 int flags)
{
    return (struct message){.io = {&call->thread->waiter, vectors, (int)count, AT_POSITION},
                            .flags = flags,
                            .quota = call->process->quota};
}

static void put_files(struct file **files, int from, int count)
{
    for (int i = from; i < count; i++)
        file_put(files[i]);
}

/* ---- Sending --------------------------------------------------------------------------------- */

static long send_to(const struct call *call, struct message *message, uint64_t at, uint64_t size)
{
    struct address address;
    char path[PATH_MAX];
    const int flags = message->flags;
    const bool addressed = at && (socklen_t)size;
    long result = 0;
    if (addressed && !(result = get_address(call, &address, at, size)))
        result = find_socket_file(call, &address, path);
    if (result)
        return result;
    message->address = addressed ? &address : NULL;
    result = socket_ops(call)->send(call->file, message);
    message->address = NULL;
    if (addressed)
        address_put(&address);
    return flags & MSG_NOSIGNAL ? result : after_write(call, result);
}

long sys_sendto(struct call *call)
{
    struct iovec vector = {buffer(call->process, call->a[1], call->a[2]), call->a[2]};
    struct message message = message_of(call, &vector, 1, (int)call->a[3]);
    return vector.iov_base ? send_to(call, &message, call->a[4], call->a[5]) : -EFAULT;
}

static int hold_files(const struct call *call, struct message *message,
                      const struct cmsghdr *header)
{
    const int *fds = (const int *)CMSG_DATA(header);
    for (size_t i = 0; i < (header->cmsg_len - CMSG_LEN(0)) / sizeof *fds; i++) {
        if (message->file_count == MAX_PASSED)
            return -EINVAL;
        struct file *file = descriptor_get_any(&call->process->descriptors, fds[i]);
        if (!file)
            return -EBADF;
        message->files[message->file_count++] = file;
    }
    return 0;
}

/* Turns descriptors into files, which the caller must put, and leaves at most one other message. */
static int read_control(const struct call *call, struct message *message, struct control *control,
                        const struct msghdr *given)
{
    const size_t size = given->msg_controllen;
    if (size > sizeof *control)
        return -ENOBUFS;
    int error = copy_in(call->process, control, (uint64_t)given->msg_control, size);
    for (size_t at = 0; !error && at + sizeof(struct cmsghdr) <= size;) {
        struct cmsghdr *header = (struct cmsghdr *)(control->bytes + at);
        if (header->cmsg_len < sizeof *header || header->cmsg_len > size - at)
            return -EINVAL;
        at += CMSG_ALIGN(header->cmsg_len);
        if (header->cmsg_level == SOL_SOCKET && header->cmsg_type == SCM_RIGHTS) {
            error = hold_files(call, message, header);
        } else {
            error = message->control ? -EOPNOTSUPP : 0;
            message->control = header;
            message->control_size = header->cmsg_len;
        }
    }
    return error;
}

static int get_header(const struct call *call, struct msghdr *given, struct iovec vectors[IOV_MAX],
                      uint64_t at)
{
    if (GET(*given, at))
        return -EFAULT;
    if (given->msg_name && (int)given->msg_namelen < 0)
        return -EINVAL;
    if (given->msg_iovlen > IOV_MAX)
        return -EMSGSIZE;
    return copy_vectors(call->process, vectors, (uint64_t)given->msg_iov, given->msg_iovlen);
}

static long send_message(const struct call *call, uint64_t at, int flags)
{
    struct iovec vectors[IOV_MAX];
    struct file *files[MAX_PASSED];
    struct control control;
    struct msghdr given;
    long result = get_header(call, &given, vectors, at);
    if (result)
        return result;
    struct message message = message_of(call, vectors, given.msg_iovlen, flags);
    message.files = files;
    if (!given.msg_controllen || !(result = read_control(call, &message, &control, &given)))
        result = send_to(call, &message, (uint64_t)given.msg_name, given.msg_namelen);
    put_files(files, 0, message.file_count);
    return result;
}

long sys_sendmsg(struct call *call)
{
    return send_message(call, call->a[1], (int)call->a[2]);
}

/* ---- Receiving ------------------------------------------------------------------------------- */

long sys_recvfrom(struct call *call)
{
    struct address from;
    struct iovec vector = {buffer(call->process, call->a[1], call->a[2]), call->a[2]};
    struct message message = message_of(call, &vector, 1, (int)call->a[3]);
    if (call->a[4])
        *(message.address = &from) = (struct address){.storage = {0}};
    long result = vector.iov_base ? socket_ops(call)->receive(call->file, &message) : -EFAULT;
    int error =
        result >= 0 && call->a[4] ? put_sized(call, call->a[4], call->a[5], &from, from.size) : 0;
    return error ? error : result;
}

/* Gives descriptors to as many of the files as there is room for, and puts the others. */
static int install_files(const struct call *call, struct message *message, size_t room,
                         bool close_on_exec)
{
    struct cmsghdr *header = message->control;
    int *fds = (int *)CMSG_DATA(header), count = 0;
    while (count < message->file_count && CMSG_LEN((size_t)(count + 1) * sizeof *fds) <= room &&
           (fds[count] = add_file(call, file_hold(message->files[count]), close_on_exec)) >= 0)
        count++;
    put_files(message->files, 0, message->file_count);
    if (count < message->file_count)
        message->flags |= MSG_CTRUNC;
    const size_t size = (size_t)count * sizeof *fds;
    *header = (struct cmsghdr){CMSG_LEN(size), SOL_SOCKET, SCM_RIGHTS};
    message->control_size = !count ? 0 : CMSG_SPACE(size) < room ? CMSG_SPACE(size) : room;
    return count;
}

static int put_header(const struct call *call, struct msghdr *given, const struct message *message,
                      uint64_t at)
{
    const struct address *from = message->address;
    if (from && copy_out(call->process, (uint64_t)given->msg_name, from,
                         from->size < given->msg_namelen ? from->size : given->msg_namelen))
        return -EFAULT;
    if (copy_out(call->process, (uint64_t)given->msg_control, message->control,
                 message->control_size))
        return -EFAULT;
    given->msg_namelen = from ? from->size : given->msg_namelen;
    given->msg_controllen = message->control_size;
    given->msg_flags = message->flags;
    return PUT(at, *given);
}

static long receive_message(const struct call *call, uint64_t at, int flags)
{
    struct iovec vectors[IOV_MAX];
    struct file *files[MAX_PASSED];
    struct control control;
    struct address from = {.storage = {0}};
    struct msghdr given;
    long result = get_header(call, &given, vectors, at);
    if (result)
        return result;
    const size_t asked = given.msg_control ? given.msg_controllen : 0;
    const size_t room = asked < sizeof control ? asked : sizeof control;
    struct message message = message_of(call, vectors, given.msg_iovlen, flags);
    message.address = given.msg_name ? &from : NULL;
    message.files = files;
    message.control = memset(&control, 0, room); /* padding must show nothing of this stack */
    message.control_size = room;
    if ((result = socket_ops(call)->receive(call->file, &message)) < 0)
        return result;
    int count =
        message.file_count ? install_files(call, &message, room, flags & MSG_CMSG_CLOEXEC) : 0;
    if (!put_header(call, &given, &message, at))
        return result;
    for (int i = 0; i < count; i++)
        descriptor_close(&call->process->descriptors, ((int *)(control.bytes + CMSG_LEN(0)))[i]);
    return -EFAULT;
}

long sys_recvmsg(struct call *call)
{
    return receive_message(call, call->a[1], (int)call->a[2]);
}

/* ---- Several at once. An error after the first message only ends the call. ------------------- */

static long transfer_nth(const struct call *call, unsigned n, int flags,
                         long (*transfer)(const struct call *, uint64_t, int))
{
    const uint64_t at = call->a[1] + n * sizeof(struct mmsghdr);
    const long result = transfer(call, at, flags);
    const unsigned size = (unsigned)result;
    if (result < 0)
        return result;
    call->thread->waiter.deadline = 0; /* each has the socket's whole timeout */
    return PUT(at + offsetof(struct mmsghdr, msg_len), size);
}

static unsigned message_count(const struct call *call)
{
    return (unsigned)call->a[2] < IOV_MAX ? (unsigned)call->a[2] : IOV_MAX;
}

long sys_sendmmsg(struct call *call)
{
    unsigned done = 0;
    long error = 0;
    while (done < message_count(call) &&
           !(error = transfer_nth(call, done, (int)call->a[3], send_message)))
        done++;
    return done ? done : error;
}

/* As on Linux, the timeout is looked at only after each message. */
long sys_recvmmsg(struct call *call)
{
    const int64_t timeout = read_timeout(call, call->a[4]);
    if (timeout < 0)
        return timeout;
    const int64_t deadline = timeout == NEVER ? NEVER : platform_now(CLOCK_MONOTONIC) + timeout;
    int flags = (int)call->a[3] & ~MSG_WAITFORONE;
    unsigned done = 0;
    long error = 0;
    while (done < message_count(call) && (!done || time_left(deadline)) &&
           !(error = transfer_nth(call, done, flags, receive_message))) {
        flags |= call->a[3] & MSG_WAITFORONE ? MSG_DONTWAIT : 0;
        done++;
    }
    const struct timespec left = to_timespec(time_left(deadline));
    return !done ? error : call->a[4] && PUT(call->a[4], left) ? -EFAULT : (long)done;
}
