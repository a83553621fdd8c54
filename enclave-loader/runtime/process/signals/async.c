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
    int handle;     /* the file's readiness while it is watched, or -1 */
    bool was_ready; /* then the first event is no news */
    struct owner owner;
};

static struct owner owner_to_tell(struct async_io *table, uint64_t id)
{
    struct owner owner = {0};
    struct notice *notice;
    mutex_lock(&table->mutex);
    for (notice = LIST_FIRST(&table->notices); notice; notice = LIST_NEXT(notice, link)) {
        if (notice->id != id)
            continue;
        if (!notice->was_ready)
            owner = notice->owner;
        notice->was_ready = false;
    }
    mutex_unlock(&table->mutex);
    return owner;
}

static void *watch(void *argument)
{
    occlum_runtime *runtime = argument;
    for (struct epoll_event event;;) {
        if (platform_epoll_wait(NULL, runtime->async_io.epoll, &event, 1, NEVER) != 1)
            continue;
        if (!event.data.u64)
            return NULL;
        const struct owner owner = owner_to_tell(&runtime->async_io, event.data.u64);
        runtime_lock(runtime);
        struct process *setter = owner.id ? process_find_locked(runtime, owner.setter) : NULL;
        if (setter && setter->started == owner.started &&
            !memcmp(setter->key_id, owner.key, KEY_ID))
            signal_processes_locked(setter, owner.id,
                                    (struct signal_info){.signal = SIGIO, .code = SI_KERNEL});
        runtime_unlock(runtime);
    }
}

static bool start_locked(occlum_runtime *runtime)
{
    struct async_io *table = &runtime->async_io;
    if (table->started)
        return true;
    table->epoll = platform_epoll_new();
    table->stop = platform_eventfd(0, 0);
    table->started = !platform_epoll_change(table->epoll, EPOLL_CTL_ADD, table->stop,
                                            &(struct epoll_event){.events = EPOLLIN}) &&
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
    notice->was_ready = platform_poll(NULL, &(struct pollfd){handle, POLLIN, 0}, 1, 0) > 0;
    int error = platform_epoll_change(notice->table->epoll, EPOLL_CTL_ADD, handle, &event);
    notice->handle = error ? -1 : handle;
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
