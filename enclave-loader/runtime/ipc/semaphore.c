/*
 * POSIX named semaphores. The count lives here, and a process holds only a descriptor. A waiter
 * owns nothing while it waits, so its death leaves nothing to repair.
 */
#include "syscalls/calls.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_KEYS = 16, NAMES_PER_KEY = 1024, KEY_ID = 32 };

struct semaphore {
    struct semaphore *next;
    char name[NAME_MAX + 1];
    int references; /* the name's, and each open file's */
    int value;
    struct event posted;
    int key_count;
    uint8_t keys[MAX_KEYS][KEY_ID]; /* the access list; the first is the creator's */
};

static void release_locked(struct semaphore *semaphore)
{
    if (--semaphore->references == 0)
        free(semaphore);
}

void semaphore_close(occlum_runtime *runtime, struct semaphore *semaphore)
{
    runtime_lock(runtime);
    release_locked(semaphore);
    runtime_unlock(runtime);
}

void semaphores_free(occlum_runtime *runtime)
{
    for (struct semaphore *semaphore; (semaphore = runtime->semaphores); free(semaphore))
        runtime->semaphores = semaphore->next;
}

static bool lists(const struct semaphore *semaphore, const uint8_t key_id[KEY_ID])
{
    for (int i = 0; i < semaphore->key_count; i++)
        if (!memcmp(semaphore->keys[i], key_id, KEY_ID))
            return true;
    return false;
}

static bool created_by(const struct semaphore *semaphore, const struct process *process)
{
    return !memcmp(semaphore->keys[0], process->key_id, KEY_ID);
}

static int read_name(const struct call *call, char name[NAME_MAX + 1])
{
    int error = copy_string(call->process, name, call->a[0], NAME_MAX + 1);
    return error ? error : !name[0] || strchr(name, '/') ? -EINVAL : 0;
}

static struct semaphore **find_locked(occlum_runtime *runtime, const char *name)
{
    struct semaphore **link = &runtime->semaphores;
    while (*link && strcmp((*link)->name, name))
        link = &(*link)->next;
    return link;
}

static int create_locked(struct semaphore **link, struct process *process, const char *name,
                         uint64_t value)
{
    int names = 0;
    for (const struct semaphore *other = process->runtime->semaphores; other; other = other->next)
        names += created_by(other, process);
    if (value > INT_MAX)
        return -EINVAL;
    if (names >= NAMES_PER_KEY || !(*link = malloc(sizeof **link)))
        return -ENOSPC;
    **link = (struct semaphore){.references = 1, .value = (int)value, .key_count = 1};
    strcpy((*link)->name, name);
    memcpy((*link)->keys[0], process->key_id, KEY_ID);
    return 0;
}

/* A process has one descriptor for a semaphore, however often it opens it. */
static int descriptor_of(struct process *process, const struct semaphore *semaphore)
{
    int found = -1;
    mutex_lock(&process->files_lock);
    for (int fd = 0; fd < process->descriptor_count && found < 0; fd++)
        if (process->descriptors[fd].file && process->descriptors[fd].file->semaphore == semaphore)
            found = fd;
    mutex_unlock(&process->files_lock);
    return found;
}

/* sem_open(name, flags, value) */
long sys_sem_open(struct call *call)
{
    struct process *process = call->process;
    char name[NAME_MAX + 1];
    int flags = (int)call->a[1] & (O_CREAT | O_EXCL), error = read_name(call, name);
    if (error)
        return error;
    struct file *file = file_new(process, FILE_SEMAPHORE, -1);
    if (!file)
        return -ENFILE;

    runtime_lock(process->runtime);
    struct semaphore **link = find_locked(process->runtime, name);
    if (!*link)
        error =
            flags & O_CREAT ? create_locked(link, process, name, (unsigned)call->a[2]) : -ENOENT;
    else if (flags == (O_CREAT | O_EXCL))
        error = -EEXIST;
    else if (!lists(*link, process->key_id))
        error = -EACCES;
    if (!error)
        (file->semaphore = *link)->references++;
    runtime_unlock(process->runtime);

    int fd = error ? error : descriptor_of(process, file->semaphore);
    if (!error && fd < 0)
        return descriptor_add(process, file, 0, true);
    file_put(file);
    return fd;
}

long sys_sem_unlink(struct call *call)
{
    char name[NAME_MAX + 1];
    int error = read_name(call, name);
    if (error)
        return error;
    runtime_lock(call->process->runtime);
    struct semaphore **link = find_locked(call->process->runtime, name), *semaphore = *link;
    error = !semaphore ? -ENOENT : !created_by(semaphore, call->process) ? -EACCES : 0;
    if (!error) {
        *link = semaphore->next;
        release_locked(semaphore);
    }
    runtime_unlock(call->process->runtime);
    return error;
}

/* Returns the value before the change. An inherited descriptor gives no way round the list. */
static long change(const struct call *call, int by)
{
    struct semaphore *semaphore = call->file->semaphore;
    runtime_lock(call->process->runtime);
    long value = semaphore->value;
    if (!lists(semaphore, call->process->key_id))
        value = -EACCES;
    else if (value + by < 0 || value + by > INT_MAX)
        value = by < 0 ? -EAGAIN : -EOVERFLOW;
    else
        semaphore->value += by;
    runtime_unlock(call->process->runtime);
    return value;
}

long sys_sem_getvalue(struct call *call)
{
    return change(call, 0);
}

long sys_sem_post(struct call *call)
{
    long result = change(call, 1);
    if (result < 0)
        return result;
    event_notify(&call->file->semaphore->posted);
    return 0;
}

/* sem_wait(descriptor, deadline or 0, whether only to try) */
long sys_sem_wait(struct call *call)
{
    struct event *posted = &call->file->semaphore->posted;
    struct timespec deadline;
    if (call->a[1] && GET(deadline, call->a[1]))
        return -EFAULT;
    if (call->a[1] && deadline.tv_sec < 0)
        deadline.tv_sec = 0;
    for (;;) {
        uint32_t sequence = posted->sequence;
        if (call->thread->cpu->attention) /* a waiter that was killed must not take a count */
            return -EINTR;
        long result = change(call, -1);
        if (result != -EAGAIN || call->a[2])
            return result < 0 ? result : 0;
        int64_t until = call->a[1] ? from_timespec(deadline) : NEVER;
        if (until < 0)
            return -EINVAL;
        if ((result = event_wait_until(posted, sequence, &call->thread->waiter, CLOCK_REALTIME,
                                       until)))
            return result;
    }
}

/* sem_allow(descriptor, key ID) */
long sys_sem_allow(struct call *call)
{
    struct semaphore *semaphore = call->file->semaphore;
    uint8_t key_id[KEY_ID];
    int error = GET(key_id, call->a[1]);
    if (error)
        return error;
    runtime_lock(call->process->runtime);
    if (!created_by(semaphore, call->process))
        error = -EACCES;
    else if (!lists(semaphore, key_id) && semaphore->key_count == MAX_KEYS)
        error = -ENOSPC;
    else if (!lists(semaphore, key_id))
        memcpy(semaphore->keys[semaphore->key_count++], key_id, KEY_ID);
    runtime_unlock(call->process->runtime);
    return error;
}
