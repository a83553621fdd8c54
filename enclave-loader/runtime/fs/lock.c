/*
 * POSIX record locks. The host's would all belong to the one host process and never conflict. So
 * each process gets an open file description of its own for each file that it locks, and takes
 * that description's locks, which conflict with other domains' and with native programs' alike.
 */
#include "syscalls/calls.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

struct lock_owner {
    struct lock_owner *next;
    dev_t device;
    ino_t inode;
    struct file *file;
};

static struct file *reopen(struct process *process, const struct file *file)
{
    char path[32];
    sprintf(path, "/proc/self/fd/%d", file->host);
    int copy = file->changeable ? open(path, O_RDWR | O_CLOEXEC) : -1;
    if (copy < 0)
        copy = open(path, (fcntl(file->host, F_GETFL) & O_ACCMODE) | O_CLOEXEC);
    return copy < 0 ? NULL : file_new(process, FILE_STREAM, copy);
}

static struct file *owner_for(struct process *process, const struct file *file)
{
    struct stat status;
    if (fstat(file->host, &status))
        return NULL;
    mutex_lock(&process->files_lock);
    struct lock_owner *owner = process->lock_owners;
    while (owner && (owner->device != status.st_dev || owner->inode != status.st_ino))
        owner = owner->next;
    if (!owner && (owner = malloc(sizeof *owner))) {
        *owner = (struct lock_owner){process->lock_owners, status.st_dev, status.st_ino,
                                     reopen(process, file)};
        if (owner->file) {
            process->lock_owners = owner;
        } else {
            free(owner);
            owner = NULL;
        }
    }
    struct file *result = owner ? owner->file : NULL;
    if (result)
        result->references++;
    mutex_unlock(&process->files_lock);
    return result;
}

/* Closing any descriptor of a file drops the process's locks on it. NULL means all files. */
void record_locks_release(struct process *process, const struct file *file)
{
    struct stat status = {0};
    mutex_lock(&process->files_lock);
    if (file && process->lock_owners)
        fstat(file->host, &status);
    for (struct lock_owner **link = &process->lock_owners, *owner; (owner = *link);) {
        if (file && (owner->device != status.st_dev || owner->inode != status.st_ino)) {
            link = &owner->next;
            continue;
        }
        *link = owner->next;
        file_put(owner->file);
        free(owner);
    }
    mutex_unlock(&process->files_lock);
}

long record_lock(struct thread *thread, const struct file *file, int command, uint64_t address)
{
    struct flock lock;
    struct file *owner = NULL;
    if (copy_in(thread->process, &lock, address, sizeof lock))
        return -EFAULT;
    if (file->kind != FILE_REGULAR)
        return -EINVAL;
    if (command == F_GETLK || command == F_SETLK || command == F_SETLKW) {
        int flags = fcntl(file->host, F_GETFL), mode = flags & O_ACCMODE;
        if ((flags & O_PATH) ||
            (command != F_GETLK && ((lock.l_type == F_WRLCK && mode == O_RDONLY) ||
                                    (lock.l_type == F_RDLCK && mode == O_WRONLY))))
            return -EBADF;
        if (lock.l_whence == SEEK_CUR) {
            if (__builtin_add_overflow(lock.l_start, lseek(file->host, 0, SEEK_CUR), &lock.l_start))
                return -EOVERFLOW;
            lock.l_whence = SEEK_SET;
        }
        if (!(owner = owner_for(thread->process, file)))
            return -ENOLCK;
        command += F_OFD_GETLK - F_GETLK;
    }
    lock.l_pid = 0;
    long result = host_block(thread->cpu, SYS_fcntl, (owner ? owner : file)->host, command,
                                 (long)&lock, 0, 0, 0);
    if (owner)
        file_put(owner);
    if (result || command != F_OFD_GETLK)
        return result;
    lock.l_pid = -1; /* the host's process IDs mean nothing here */
    return copy_out(thread->process, address, &lock, sizeof lock);
}
