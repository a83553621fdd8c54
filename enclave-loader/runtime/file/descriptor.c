#include "file/descriptor.h"

#include "file/lock.h"

#include <stdlib.h>
#include <string.h>

struct descriptor {
    struct file *file;
    bool close_on_exec;
};

static struct descriptor *find_locked(const struct descriptors *table, int fd)
{
    return fd >= 0 && fd < table->count && table->slots[fd].file ? &table->slots[fd] : NULL;
}

static inline struct file *usable_locked(const struct descriptors *table, int fd, bool any)
{
    const struct descriptor *slot = find_locked(table, fd);
    bool usable = slot && !(slot->file->flags & O_PATH) && file_allows(slot->file, table->key);
    return usable || (slot && any) ? slot->file : NULL;
}

struct file *descriptor_borrow(const struct descriptors *table, int fd)
{
    return usable_locked(table, fd, false);
}

static inline struct file *get(struct descriptors *table, int fd, bool any)
{
    mutex_lock(&table->mutex);
    struct file *file = usable_locked(table, fd, any);
    if (file)
        file_hold(file);
    mutex_unlock(&table->mutex);
    return file;
}

struct file *descriptor_get(struct descriptors *table, int fd)
{
    return get(table, fd, false);
}

struct file *descriptor_get_any(struct descriptors *table, int fd)
{
    return get(table, fd, true);
}

int descriptor_error(struct descriptors *table, int fd)
{
    mutex_lock(&table->mutex);
    const struct descriptor *slot = find_locked(table, fd);
    int error = slot && !file_allows(slot->file, table->key) ? -EACCES : -EBADF;
    mutex_unlock(&table->mutex);
    return error;
}

int descriptor_next(struct descriptors *table, int fd)
{
    mutex_lock(&table->mutex);
    while (fd < table->count && !find_locked(table, fd))
        fd++;
    fd = fd < table->count ? fd : -EBADF;
    mutex_unlock(&table->mutex);
    return fd;
}

static bool grow_locked(struct descriptors *table, int fd)
{
    int old = table->count, count = old ? old : 16;
    if (fd < old)
        return true;
    while (count <= fd)
        count *= 2;
    struct descriptor *slots = realloc(table->slots, (size_t)count * sizeof *slots);
    if (!slots)
        return false;
    memset(slots + old, 0, (size_t)(count - old) * sizeof *slots);
    table->slots = slots;
    table->count = count;
    return true;
}

/* Closing any descriptor of a file drops the process's record locks on it. */
static void close_file(struct descriptors *table, struct file *file)
{
    if (table->locks && file->ops->takes_locks && !(file->flags & O_PATH)) {
        const struct identity identity = file_identity(file);
        locks_release(table->locks, table, &identity);
    }
    file_put(file);
}

static int install(struct descriptors *table, struct file *file, int fd, bool exact,
                   bool close_on_exec)
{
    struct file *old = NULL;
    mutex_lock(&table->mutex);
    while (!exact && find_locked(table, fd))
        fd++;
    if (fd < 0 || (uint64_t)fd >= *table->limit) {
        fd = exact ? -EBADF : -EMFILE;
    } else if (!grow_locked(table, fd)) {
        fd = -ENOMEM;
    } else {
        old = table->slots[fd].file;
        table->slots[fd] = (struct descriptor){file, close_on_exec};
    }
    mutex_unlock(&table->mutex);
    if (old)
        close_file(table, old);
    if (fd < 0)
        file_put(file);
    return fd;
}

int descriptor_check_room(struct descriptors *table, struct quota *quota)
{
    int fd = 0;
    mutex_lock(&table->mutex);
    while (find_locked(table, fd))
        fd++;
    mutex_unlock(&table->mutex);
    if ((uint64_t)fd >= *table->limit)
        return -EMFILE;
    return quota_has_room(quota, HOST_FILES, 1) ? 0 : -ENFILE;
}

int descriptor_add(struct descriptors *table, struct file *file, int lowest, bool close_on_exec)
{
    return install(table, file, lowest, false, close_on_exec);
}

int descriptor_set(struct descriptors *table, int fd, struct file *file, bool close_on_exec)
{
    return install(table, file, fd, true, close_on_exec);
}

int descriptor_close(struct descriptors *table, int fd)
{
    mutex_lock(&table->mutex);
    struct descriptor *slot = find_locked(table, fd);
    struct file *file = slot ? slot->file : NULL;
    if (slot)
        slot->file = NULL;
    mutex_unlock(&table->mutex);
    if (!file)
        return -EBADF;
    close_file(table, file);
    return 0;
}

int descriptor_close_on_exec(struct descriptors *table, int fd, int value)
{
    mutex_lock(&table->mutex);
    struct descriptor *slot = find_locked(table, fd);
    int result = !slot ? -EBADF : value < 0 ? slot->close_on_exec : 0;
    if (slot && value >= 0)
        slot->close_on_exec = value;
    mutex_unlock(&table->mutex);
    return result;
}

int descriptor_find(struct descriptors *table, struct identity identity)
{
    int found = -EBADF;
    mutex_lock(&table->mutex);
    for (int fd = 0; fd < table->count && found < 0; fd++)
        if (table->slots[fd].file && identity_equal(table->slots[fd].file->identity, identity))
            found = fd;
    mutex_unlock(&table->mutex);
    return found;
}

int descriptors_inherit(struct descriptors *child, struct descriptors *parent)
{
    mutex_lock(&parent->mutex);
    bool room = grow_locked(child, parent->count - 1);
    for (int fd = 0; room && fd < parent->count; fd++)
        if ((child->slots[fd] = parent->slots[fd]).file)
            file_hold(child->slots[fd].file);
    mutex_unlock(&parent->mutex);
    return room ? 0 : -ENOMEM;
}

void descriptors_close(struct descriptors *table, bool only_close_on_exec)
{
    for (int fd = 0; fd < table->count; fd++)
        if (table->slots[fd].file && (table->slots[fd].close_on_exec || !only_close_on_exec))
            descriptor_close(table, fd);
    if (only_close_on_exec)
        return;
    if (table->locks) /* a lock may have been granted after its descriptor was closed */
        locks_release(table->locks, table, NULL);
    free(table->slots);
    table->slots = NULL;
    table->count = 0;
}
