/* A thread of the runtime's waits on an epoll of those files. The host itself signals nobody. */
#include "process/signals/async.h"
#include "process/signals/signalfd.h"

#include <stdlib.h>
#include <string.h>

struct owner {
    int id;     /* a process, or minus a group, or 0 */
    int setter; /* who chose it, with the next two to tell it from any later one of that ID */
    int64_t started;
    uint8_t key[KEY_ID];
};

struct notice {
    struct attachment attachment;
    struct async_io *table;
    LIST_ENTRY(notice) link;
    uint64_t id;
    int handle; /* the file's readiness while it is watched, or -1 */
    struct owner owner;
};

static void tell(occlum_runtime *runtime, const struct owner *owner)
{
    runtime_lock(runtime);
    struct process *setter = owner->id ? process_find_locked(runtime, owner->setter) : NULL;
    if (setter && setter->started == owner->started && !memcmp(setter->key_id, owner->key, KEY_ID))
        signal_processes_locked(setter, owner->id,
                                (struct signal_info){.signal = SIGIO, .code = SI_KERNEL});
    runtime_unlock(runtime);
}

/* Takes the oldest event. If there is one, and it is not for `last`, tells its owner. */
static bool pass_on_locked(occlum_runtime *runtime, uint64_t last)
{
    struct epoll_event event;
    if (platform_epoll_wait(NULL, runtime->async_io.epoll, &event, 1, 0) != 1 ||
        event.data.u64 == last)
        return false;
    const struct notice *notice = LIST_FIRST(&runtime->async_io.notices);
    while (notice && notice->id != event.data.u64)
        notice = LIST_NEXT(notice, link);
    if (notice)
        tell(runtime, &notice->owner);
    return true;
}

static void *watch(void *argument)
{
    occlum_runtime *runtime = argument;
    struct async_io *table = &runtime->async_io;
    for (;;) {
        struct pollfd set[] = {{table->epoll, POLLIN, 0}, {table->stop, POLLIN, 0}};
        platform_poll(NULL, set, 2, NEVER);
        if (set[1].revents)
            return NULL;
        mutex_lock(&table->mutex);
        pass_on_locked(runtime, 0);
        mutex_unlock(&table->mutex);
    }
}

static bool start_locked(occlum_runtime *runtime)
{
    struct async_io *table = &runtime->async_io;
    if (table->started)
        return true;
    table->epoll = platform_epoll_new();
    table->stop = platform_eventfd(0, 0);
    table->started = table->epoll >= 0 && table->stop >= 0 &&
                     platform_thread_start(&table->thread, watch, runtime);
    if (!table->started && table->epoll >= 0)
        platform_file_close(table->epoll);
    if (!table->started && table->stop >= 0)
        platform_file_close(table->stop);
    return table->started;
}

void async_stop(occlum_runtime *runtime)
{
    struct async_io *table = &runtime->async_io;
    if (!table->started)
        return;
    platform_file_write(NULL, table->stop, &(struct iovec){&(uint64_t){1}, 8}, 1, AT_POSITION);
    platform_thread_join(table->thread);
    platform_file_close(table->epoll);
    platform_file_close(table->stop);
}

static void unwatch_locked(struct notice *notice)
{
    if (notice->handle >= 0)
        platform_epoll_change(notice->table->epoll, EPOLL_CTL_DEL, notice->handle, NULL);
    notice->handle = -1;
}

static void notice_free(struct attachment *attachment)
{
    struct notice *notice = (struct notice *)attachment;
    mutex_lock(&notice->table->mutex);
    unwatch_locked(notice);
    LIST_REMOVE(notice, link);
    mutex_unlock(&notice->table->mutex);
    free(notice);
}

/* Finds or makes the file's, or gives NULL. */
static struct notice *notice_locked(struct async_io *table, struct file *file)
{
    struct notice *notice = (struct notice *)file->async;
    if (notice || !(notice = malloc(sizeof *notice)))
        return notice;
    *notice = (struct notice){.attachment = {notice_free}, .table = table, .handle = -1};
    LIST_INSERT_HEAD(&table->notices, notice, link);
    file->async = &notice->attachment;
    return notice;
}

static int watch_locked(occlum_runtime *runtime, struct notice *notice, int handle)
{
    struct epoll_event event = {EPOLLIN | EPOLLET, {.u64 = ++notice->table->last_id}};
    if (notice->handle >= 0 || !start_locked(runtime))
        return notice->handle >= 0 ? 0 : -ENOMEM;
    notice->id = event.data.u64;
    bool was_ready = platform_poll(NULL, &(struct pollfd){handle, POLLIN, 0}, 1, 0) > 0;
    int error = platform_epoll_change(notice->table->epoll, EPOLL_CTL_ADD, handle, &event);
    notice->handle = error ? -1 : handle;

    /* Then its first event is no news. That waits behind at most one of each other file. */
    const struct notice *each = was_ready && !error ? LIST_FIRST(&notice->table->notices) : NULL;
    while (each && pass_on_locked(runtime, notice->id))
        each = LIST_NEXT(each, link);
    return error == -EPERM ? -ENOTTY : error;
}

int async_set(struct process *process, struct file *file, bool on)
{
    struct async_io *table = &process->runtime->async_io;
    if (on == file->is_async)
        return 0;
    int handle = file->ops->readiness && !is_signalfd(file) ? file->ops->readiness(file) : -ENOTTY;
    if (handle < 0)
        return handle;
    mutex_lock(&table->mutex);
    struct notice *notice = notice_locked(table, file);
    int error = !notice ? -ENOMEM : on ? watch_locked(process->runtime, notice, handle) : 0;
    if (!error && !on)
        unwatch_locked(notice);
    if (!error)
        file->is_async = on;
    mutex_unlock(&table->mutex);
    return error;
}

int async_set_owner(struct process *process, struct file *file, int id)
{
    occlum_runtime *runtime = process->runtime;
    struct owner owner = {id, process->pid, process->started, {0}};
    if (id == -1 || id == INT_MIN) /* the first would mean everybody */
        return id == -1 ? -ESRCH : -EINVAL;
    memcpy(owner.key, process->key_id, KEY_ID);
    if (id && signal_processes(process, id, (struct signal_info){0}) == -ESRCH)
        return -ESRCH;
    mutex_lock(&runtime->async_io.mutex);
    struct notice *notice = notice_locked(&runtime->async_io, file);
    if (notice)
        notice->owner = owner;
    mutex_unlock(&runtime->async_io.mutex);
    return notice ? 0 : -ENOMEM;
}

int async_owner(struct process *process, struct file *file)
{
    mutex_lock(&process->runtime->async_io.mutex);
    int id = file->async ? ((struct notice *)file->async)->owner.id : 0;
    mutex_unlock(&process->runtime->async_io.mutex);
    return id;
}
