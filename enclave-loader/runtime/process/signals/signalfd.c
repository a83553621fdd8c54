#include "process/signals/signalfd.h"
#include "process/thread.h"

#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/signalfd.h>

struct signalfd {
    struct file file;
    occlum_runtime *runtime;
    _Atomic uint64_t set;
};

/* The file's readiness for one process that polls it: an eventfd, whose count is 0 or 1. */
struct signal_watch {
    struct signal_watch *next;
    const struct signalfd *file;
    int handle;
    bool ready;
};

void signalfd_update_locked(const struct process *process)
{
    if (!process->watches)
        return;
    uint64_t pending = process->pending.set;
    for (const struct thread *thread = process->threads; thread; thread = thread->next)
        pending |= thread->pending.set;
    for (struct signal_watch *watch = process->watches; watch; watch = watch->next) {
        bool ready = pending & watch->file->set;
        const struct iovec one = {&(uint64_t){1}, sizeof(uint64_t)};
        if (ready != watch->ready)
            (ready ? platform_file_write : platform_file_read)(NULL, watch->handle, &one, 1,
                                                               AT_POSITION);
        watch->ready = ready;
    }
}

/* Those of one file, or for NULL all. */
static void drop_watches_locked(struct process *process, const struct signalfd *file)
{
    for (struct signal_watch **link = &process->watches, *watch; (watch = *link);) {
        if (file && watch->file != file) {
            link = &watch->next;
            continue;
        }
        *link = watch->next;
        platform_file_close(watch->handle);
        quota_refund(process->quota, HOST_FILES, 1);
        free(watch);
    }
}

void signalfd_forget_locked(struct process *process)
{
    drop_watches_locked(process, NULL);
}

static int watch_locked(struct process *process, const struct signalfd *file)
{
    for (const struct signal_watch *watch = process->watches; watch; watch = watch->next)
        if (watch->file == file)
            return watch->handle;
    if (!quota_charge(process->quota, HOST_FILES, 1))
        return -ENFILE;
    struct signal_watch *watch = malloc(sizeof *watch);
    int handle = watch ? platform_eventfd(0, EFD_NONBLOCK) : -ENOMEM;
    if (handle < 0) {
        free(watch);
        quota_refund(process->quota, HOST_FILES, 1);
        return handle;
    }
    *watch = (struct signal_watch){process->watches, file, handle, false};
    process->watches = watch;
    signalfd_update_locked(process);
    return handle;
}

static int signalfd_readiness(struct file *file)
{
    const struct signalfd *own = (struct signalfd *)file;
    runtime_lock(own->runtime);
    int handle = watch_locked(thread_calling->process, own);
    runtime_unlock(own->runtime);
    return handle;
}

static struct signalfd_siginfo describe(const struct signal_info *info)
{
    struct signalfd_siginfo record = {.ssi_signo = (uint32_t)info->signal, .ssi_code = info->code};
    if (info->code == SI_TIMER) {
        record.ssi_tid = (uint32_t)info->id;
        record.ssi_overrun = (uint32_t)info->uid;
    } else {
        record.ssi_pid = (uint32_t)info->id;
        record.ssi_uid = (uint32_t)info->uid;
    }
    if (info->code < 0) {
        record.ssi_ptr = info->value;
        record.ssi_int = (int)info->value;
    } else if (info->signal == SIGCHLD) {
        record.ssi_status = (int)info->value;
    }
    return record;
}

/* Uses up the vectors, which have room. */
static bool scatter(struct io *io, const void *bytes, size_t size)
{
    for (struct iovec *vector = io->vectors; size; vector++) {
        size_t part = vector->iov_len < size ? vector->iov_len : size;
        if (!platform_copy(vector->iov_base, bytes, part))
            return false;
        *vector = (struct iovec){(char *)vector->iov_base + part, vector->iov_len - part};
        bytes = (const char *)bytes + part;
        size -= part;
    }
    return true;
}

static long signalfd_read(struct file *file, struct io *io)
{
    struct signalfd_siginfo record;
    const uint64_t room = io_size(io);
    long done = 0, error = -EINVAL;
    for (; (uint64_t)done + sizeof record <= room; done += sizeof record) {
        struct signal_info info;
        int64_t deadline = done || (file->flags & O_NONBLOCK) ? 0 : NEVER;
        if ((error = signal_await(thread_calling, ((struct signalfd *)file)->set, deadline, &info)))
            break;
        record = describe(&info);
        if (!scatter(io, &record, sizeof record))
            return done ? done : -EFAULT;
    }
    return done ? done : error;
}

static void signalfd_close(struct file *file)
{
    const struct signalfd *own = (struct signalfd *)file;
    runtime_lock(own->runtime);
    for (struct process *process = own->runtime->processes; process; process = process->next)
        drop_watches_locked(process, own);
    runtime_unlock(own->runtime);
}

static const struct file_ops signalfd_ops = {
    .kind = "anon_inode:[signalfd]",
    .read = signalfd_read,
    .readiness = signalfd_readiness,
    .close = signalfd_close,
};

int signalfd_new(struct file **file, struct process *process, uint64_t set, int flags)
{
    struct signalfd *own = file_new(&signalfd_ops, sizeof *own, process->quota, O_RDWR | flags);
    if (!own)
        return -ENFILE;
    own->file.identity = identity_new();
    own->file.mode = 0600;
    own->runtime = process->runtime;
    own->set = set & ~UNBLOCKABLE;
    *file = &own->file;
    return 0;
}

bool is_signalfd(const struct file *file)
{
    return file->ops == &signalfd_ops;
}

int signalfd_change(struct file *file, uint64_t set)
{
    if (!is_signalfd(file))
        return -EINVAL;
    struct signalfd *own = (struct signalfd *)file;
    runtime_lock(own->runtime);
    own->set = set & ~UNBLOCKABLE;
    for (const struct process *process = own->runtime->processes; process; process = process->next)
        signalfd_update_locked(process);
    runtime_unlock(own->runtime);
    return 0;
}
