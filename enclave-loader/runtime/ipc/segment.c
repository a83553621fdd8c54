#include "ipc/segment.h"

#include <stdlib.h>

enum { SEGMENTS_PER_KEY = 1024, PAGE = 4096, MAY_READ = 4, MAY_WRITE = 2 };

struct segments {
    _Atomic long processes, references; /* the latter: each segment's, and one for the processes */
    struct mutex mutex;                 /* guards the rest, and every segment */
    struct segment *list;
    int last_id;
};

struct segment {
    struct file file;
    struct segments *table; /* once it is in the list */
    struct segment *next;
    int id, handle;
    long charged;
    struct shmid_ds status;
    struct access_list access;
};

static time_t now(void)
{
    return platform_now(CLOCK_REALTIME) / SECOND;
}

static void table_put(struct segments *table)
{
    if (--table->references == 0)
        free(table);
}

static int segment_backing(struct file *file, bool shared UNUSED)
{
    return ((struct segment *)file)->handle;
}

static void segment_close(struct file *file)
{
    struct segment *segment = (struct segment *)file;
    struct segments *table = segment->table;
    if (segment->handle >= 0)
        platform_file_close(segment->handle);
    quota_refund(file->quota, MEMORY, segment->charged);
    if (!table)
        return;
    mutex_lock(&table->mutex);
    struct segment **link = &table->list;
    while (*link != segment)
        link = &(*link)->next;
    *link = segment->next;
    mutex_unlock(&table->mutex);
    table_put(table);
}

static const struct file_ops segment_ops = {.backing = segment_backing, .close = segment_close};

static bool is_removed(const struct segment *segment)
{
    return segment->status.shm_perm.mode & SHM_DEST;
}

/* Returns whether the caller is to put the table's hold, once it has let go of the mutex. */
static bool remove_locked(struct segment *segment)
{
    bool held = !is_removed(segment);
    segment->status.shm_perm.mode |= SHM_DEST;
    segment->status.shm_perm.__key = IPC_PRIVATE;
    return held;
}

struct segments *segments_new(void)
{
    struct segments *table = calloc(1, sizeof *table);
    if (table)
        table->processes = table->references = 1;
    return table;
}

struct segments *segments_join(struct segments *table)
{
    table->processes++;
    return table;
}

void segments_leave(struct segments *table)
{
    if (!table || --table->processes)
        return;
    for (;;) {
        mutex_lock(&table->mutex);
        struct segment *segment = table->list;
        while (segment && !remove_locked(segment))
            segment = segment->next;
        mutex_unlock(&table->mutex);
        if (!segment)
            break;
        file_put(&segment->file);
    }
    table_put(table);
}

/* ---- Who may do what: the access list first, and then the mode, as on Linux ------------------ */

static bool owns(const struct caller *caller, const struct ipc_perm *rights)
{
    const unsigned user = caller->user->uid.effective;
    return !user || user == rights->uid || user == rights->cuid;
}

static bool may_use(const struct caller *caller, const struct segment *segment, unsigned wanted)
{
    const struct ipc_perm *rights = &segment->status.shm_perm;
    bool in_group = caller_in_group(caller, rights->gid) || caller_in_group(caller, rights->cgid);
    unsigned mode = rights->mode >> (owns(caller, rights) ? 6 : in_group ? 3 : 0);
    return access_list_has(&segment->access, caller->key) &&
           (user_is_root(caller->user) || !(wanted & ~mode));
}

static bool may_change(const struct caller *caller, const struct segment *segment)
{
    return access_list_made_by(&segment->access, caller->key) &&
           owns(caller, &segment->status.shm_perm);
}

/* ---- The calls ------------------------------------------------------------------------------- */

static struct segment *by_id_locked(const struct segments *table, int id)
{
    struct segment *segment = table->list;
    while (segment && (segment->id != id || !segment->file.references))
        segment = segment->next;
    return segment;
}

static int allocate(struct segment *segment, uint64_t size)
{
    const long whole = (long)((size + PAGE - 1) & -(uint64_t)PAGE);
    segment->handle = -1;
    if (!quota_charge(segment->file.quota, MEMORY, whole))
        return -ENOMEM;
    segment->charged = whole;
    if ((segment->handle = platform_memory_file(false)) < 0)
        return -ENFILE;
    int error = platform_file_truncate(segment->handle, whole);
    if (error == -EFBIG)
        platform_note_shortage(SHORT_OF_FILE_SIZE);
    return error ? -ENOMEM : 0;
}

static int create_locked(struct segment_user user, int key, uint64_t size, int flags,
                         struct quota *quota)
{
    struct segments *table = user.table;
    const unsigned uid = user.caller->user->uid.effective, gid = user.caller->user->gid.effective;
    int made = 0;
    for (const struct segment *other = table->list; other; other = other->next)
        made += access_list_made_by(&other->access, user.caller->key);
    if (!size || size > INT64_MAX - PAGE)
        return -EINVAL;
    if (made >= SEGMENTS_PER_KEY)
        return -ENOSPC;
    struct segment *segment = file_new(&segment_ops, sizeof *segment, quota, O_RDWR);
    if (!segment)
        return -ENFILE;
    int error = allocate(segment, size);
    if (error) {
        file_put(&segment->file);
        return error;
    }
    do
        table->last_id = table->last_id % INT_MAX + 1;
    while (by_id_locked(table, table->last_id));
    segment->id = table->last_id;
    segment->status = (struct shmid_ds){
        .shm_perm = {.__key = key, .uid = uid, .cuid = uid, .gid = gid, .cgid = gid},
        .shm_segsz = size,
        .shm_ctime = now(),
        .shm_cpid = user.pid,
    };
    segment->status.shm_perm.mode = flags & 0777;
    access_list_init(&segment->access, user.caller->key);
    table->references++;
    segment->table = table;
    segment->next = table->list;
    table->list = segment;
    return segment->id;
}

int segment_find(struct segment_user user, int key, uint64_t size, int flags, struct quota *quota)
{
    int result;
    mutex_lock(&user.table->mutex);
    const struct segment *segment = key == IPC_PRIVATE ? NULL : user.table->list;
    while (segment && segment->status.shm_perm.__key != key)
        segment = segment->next;
    if (!segment)
        result = key == IPC_PRIVATE || (flags & IPC_CREAT)
                     ? create_locked(user, key, size, flags, quota)
                     : -ENOENT;
    else if ((flags & IPC_CREAT) && (flags & IPC_EXCL))
        result = -EEXIST;
    else if (!may_use(user.caller, segment, (flags >> 6 | flags >> 3 | flags) & 7))
        result = -EACCES;
    else
        result = size > segment->status.shm_segsz ? -EINVAL : segment->id;
    mutex_unlock(&user.table->mutex);
    return result;
}

/* A removed segment may lose its last mapping at any moment. */
static bool try_hold(struct file *file)
{
    int count = file->references;
    while (count && !atomic_compare_exchange_weak(&file->references, &count, count + 1)) {}
    return count;
}

int segment_attach(struct segment_user user, int id, bool writes, struct file **file)
{
    int error = 0;
    mutex_lock(&user.table->mutex);
    struct segment *segment = by_id_locked(user.table, id);
    if (segment && !may_use(user.caller, segment, MAY_READ | (writes ? MAY_WRITE : 0))) {
        error = -EACCES;
    } else if (segment && try_hold(&segment->file)) {
        *file = &segment->file;
        segment->status.shm_atime = now();
        segment->status.shm_lpid = user.pid;
    } else {
        error = -EINVAL;
    }
    mutex_unlock(&user.table->mutex);
    return error;
}

uint64_t segment_size(const struct file *file)
{
    return file->ops == &segment_ops ? (uint64_t)((const struct segment *)file)->charged : 0;
}

void segment_note_detach(struct file *file, int pid)
{
    struct segment *segment = (struct segment *)file;
    mutex_lock(&segment->table->mutex);
    segment->status.shm_dtime = now();
    segment->status.shm_lpid = pid;
    mutex_unlock(&segment->table->mutex);
}

static int control_locked(const struct caller *caller, struct segment *segment, int command,
                          struct shmid_ds *status)
{
    struct ipc_perm *rights = &segment->status.shm_perm;
    if (command == IPC_STAT) {
        *status = segment->status;
        status->shm_nattch = (shmatt_t)(segment->file.references - !is_removed(segment));
        return may_use(caller, segment, MAY_READ) ? 0 : -EACCES;
    }
    if (command != IPC_SET && command != IPC_RMID)
        return -EINVAL;
    if (!may_change(caller, segment))
        return -EPERM;
    if (command == IPC_SET) {
        if (status->shm_perm.uid == KEEP_ID || status->shm_perm.gid == KEEP_ID)
            return -EINVAL;
        rights->uid = status->shm_perm.uid;
        rights->gid = status->shm_perm.gid;
        rights->mode = (rights->mode & ~0777u) | (status->shm_perm.mode & 0777);
        segment->status.shm_ctime = now();
    }
    return 0;
}

int segment_control(struct segment_user user, int id, int command, struct shmid_ds *status)
{
    mutex_lock(&user.table->mutex);
    struct segment *segment = by_id_locked(user.table, id);
    int error = segment ? control_locked(user.caller, segment, command, status) : -EINVAL;
    bool put = !error && command == IPC_RMID && remove_locked(segment);
    mutex_unlock(&user.table->mutex);
    if (put)
        file_put(&segment->file);
    return error;
}

int segment_allow(struct segment_user user, int id, const uint8_t added[KEY_ID])
{
    mutex_lock(&user.table->mutex);
    struct segment *segment = by_id_locked(user.table, id);
    int error = segment ? access_list_add(&segment->access, user.caller->key, added) : -EINVAL;
    mutex_unlock(&user.table->mutex);
    return error;
}
