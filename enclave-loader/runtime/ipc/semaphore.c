#include "ipc/semaphore.h"

#include "base/event.h"

#include <stdlib.h>
#include <string.h>

enum { NAMES_PER_KEY = 1024 };

struct semaphore {
    struct semaphore *next;
    char name[NAME_MAX + 1];
    struct identity identity;
    int references; /* the name's, and each open file's */
    int value;
    struct event posted;
    struct access_list access;
};

struct open_semaphore {
    struct file file;
    struct semaphores *table;
    struct semaphore *semaphore;
};

static void release_locked(struct semaphore *semaphore)
{
    if (--semaphore->references == 0)
        free(semaphore);
}

static void semaphore_close(struct file *file)
{
    const struct open_semaphore *own = (struct open_semaphore *)file;
    mutex_lock(&own->table->mutex);
    if (own->semaphore)
        release_locked(own->semaphore);
    mutex_unlock(&own->table->mutex);
}

static int semaphore_allow(struct file *file, const uint8_t key[KEY_ID],
                           const uint8_t added[KEY_ID])
{
    const struct open_semaphore *own = (struct open_semaphore *)file;
    mutex_lock(&own->table->mutex);
    int error = access_list_add(&own->semaphore->access, key, added);
    mutex_unlock(&own->table->mutex);
    return error;
}

static const struct file_ops semaphore_ops = {.allow = semaphore_allow, .close = semaphore_close};

static struct open_semaphore *opened(struct file *file)
{
    return file->ops == &semaphore_ops ? (struct open_semaphore *)file : NULL;
}

void semaphores_free(struct semaphores *table)
{
    for (struct semaphore *semaphore; (semaphore = table->named); free(semaphore))
        table->named = semaphore->next;
}

static bool is_valid(const char *name)
{
    return name[0] && strlen(name) <= NAME_MAX && !strchr(name, '/');
}

static struct semaphore **find_locked(struct semaphores *table, const char *name)
{
    struct semaphore **link = &table->named;
    while (*link && strcmp((*link)->name, name))
        link = &(*link)->next;
    return link;
}

static int create_locked(struct semaphore **link, const struct semaphores *table, const char *name,
                         unsigned value, const uint8_t key[KEY_ID])
{
    int names = 0;
    for (const struct semaphore *other = table->named; other; other = other->next)
        names += access_list_made_by(&other->access, key);
    if (value > INT_MAX)
        return -EINVAL;
    if (names >= NAMES_PER_KEY || !(*link = malloc(sizeof **link)))
        return -ENOSPC;
    **link = (struct semaphore){.identity = identity_new(), .references = 1, .value = (int)value};
    strcpy((*link)->name, name);
    access_list_init(&(*link)->access, key);
    return 0;
}

int semaphore_open(struct file **file, struct semaphores *table, const char *name, int flags,
                   unsigned value, const uint8_t key[KEY_ID], struct quota *quota)
{
    if (!is_valid(name))
        return -EINVAL;
    struct open_semaphore *own = file_new(&semaphore_ops, sizeof *own, quota, O_RDONLY);
    if (!own)
        return -ENFILE;
    own->table = table;
    *file = &own->file;

    int error = 0;
    mutex_lock(&table->mutex);
    struct semaphore **link = find_locked(table, name);
    if (!*link)
        error = flags & O_CREAT ? create_locked(link, table, name, value, key) : -ENOENT;
    else if ((flags & O_CREAT) && (flags & O_EXCL))
        error = -EEXIST;
    else if (!access_list_has(&(*link)->access, key))
        error = -EACCES;
    if (!error) {
        (own->semaphore = *link)->references++;
        own->file.identity = own->semaphore->identity;
        own->file.mode = S_IFREG | 0600;
    }
    mutex_unlock(&table->mutex);
    if (error)
        file_put(*file);
    return error;
}

int semaphore_unlink(struct semaphores *table, const char *name, const uint8_t key[KEY_ID])
{
    if (!is_valid(name))
        return -EINVAL;
    mutex_lock(&table->mutex);
    struct semaphore **link = find_locked(table, name), *semaphore = *link;
    int error = !semaphore ? -ENOENT : !access_list_made_by(&semaphore->access, key) ? -EACCES : 0;
    if (!error) {
        *link = semaphore->next;
        release_locked(semaphore);
    }
    mutex_unlock(&table->mutex);
    return error;
}

/* Returns the value before the change. An inherited descriptor gives no way round the list. */
static int change(struct file *file, const uint8_t key[KEY_ID], int by)
{
    const struct open_semaphore *own = opened(file);
    if (!own)
        return -EINVAL;
    mutex_lock(&own->table->mutex);
    int value = own->semaphore->value;
    if (!access_list_has(&own->semaphore->access, key))
        value = -EACCES;
    else if (value == (by < 0 ? 0 : INT_MAX) && by)
        value = by < 0 ? -EAGAIN : -EOVERFLOW;
    else
        own->semaphore->value += by;
    mutex_unlock(&own->table->mutex);
    return value;
}

int semaphore_value(struct file *file, const uint8_t key[KEY_ID])
{
    return change(file, key, 0);
}

int semaphore_post(struct file *file, const uint8_t key[KEY_ID])
{
    int result = change(file, key, 1);
    if (result < 0)
        return result;
    event_notify(&opened(file)->semaphore->posted);
    return 0;
}

int semaphore_try(struct file *file, const uint8_t key[KEY_ID])
{
    int result = change(file, key, -1);
    return result < 0 ? result : 0;
}

int semaphore_wait(struct file *file, const uint8_t key[KEY_ID], struct waiter *waiter,
                   int64_t deadline)
{
    if (!opened(file))
        return -EINVAL;
    struct event *posted = &opened(file)->semaphore->posted;
    for (;;) {
        uint32_t sequence = posted->sequence;
        if (waiter_interrupted(waiter)) { /* a waiter that was killed must not take a count */
            waiter->was_ready = semaphore_value(file, key) != 0;
            return -EINTR;
        }
        int error = semaphore_try(file, key);
        if (error != -EAGAIN || (error = deadline < 0 ? -EINVAL : 0) ||
            (error = event_wait_until(posted, sequence, waiter, CLOCK_REALTIME, deadline)))
            return error;
    }
}
