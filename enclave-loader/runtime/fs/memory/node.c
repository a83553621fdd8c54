/* Stores, and the nodes and names in them. */
#include "fs/memory/node.h"

#include "base/time.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define entry hsearch_entry /* which would clash with a mount's */
#include <search.h>
#undef entry

enum { OVERHEAD = 64 };   /* the allocator's, and the index's */
enum { ENTRY_SIZE = 20 }; /* what each adds to a directory's size, as on Linux */

struct node *node_new_locked(struct store *store, const struct node *directory,
                             const struct caller *owner, unsigned mode, const char *target)
{
    bool guarded = directory && directory->guards;
    size_t size = (sizeof(struct node) + strlen(target) + 8) & ~(size_t)7;
    size_t whole = size + (guarded ? sizeof(struct access_list) : 0);
    struct node *node = calloc(1, whole);
    if (!node || !quota_charge(store->quota, MEMORY, (long)whole + OVERHEAD)) {
        free(node);
        return NULL;
    }
    node->store = store;
    node->references = 1;
    node->cost = (long)whole + OVERHEAD;
    node->content.quota = store->quota;
    TAILQ_INIT(&node->entries);
    strcpy(node->target, target);
    if ((node->guards = guarded))
        access_list_init(node->access = (void *)((char *)node + size), owner->key);

    identity_stat(identity_new(), mode, &node->status);
    node->status.st_dev = directory ? directory->status.st_dev : node->status.st_dev;
    node->status.st_nlink = 0;
    node->status.st_uid = owner->user->uid.files;
    node->status.st_gid = owner->user->gid.files;
    node->status.st_size = S_ISDIR(mode) ? 2 * ENTRY_SIZE : (int64_t)strlen(target);
    node_touch_locked(node, ACCESSED | MODIFIED | CHANGED);
    store->references++;
    return node;
}

struct node *node_hold_locked(struct node *node)
{
    node->references++;
    return node;
}

void node_put_locked(struct node *node)
{
    for (struct node *parent; node && !--node->references; node = parent) {
        parent = node->parent;
        watches_end(&node->watches);
        content_free(&node->content);
        quota_refund(node->store->quota, MEMORY, node->cost);
        node->store->references--;
        free(node);
    }
}

static void unlock_or_free(struct store *store)
{
    bool unused = !store->references;
    mutex_unlock(&store->mutex);
    if (unused) {
        quota_put(store->quota);
        free(store);
    }
}

void node_put(struct node *node)
{
    struct store *store = node->store;
    mutex_lock(&store->mutex);
    node_put_locked(node);
    unlock_or_free(store);
}

/* ---- Attributes ------------------------------------------------------------------------------ */

/* Only the host sees a write through a mapping. */
static void catch_up_locked(struct node *node)
{
    struct timespec when;
    if (content_was_written(&node->content, &when))
        node->status.st_mtim = node->status.st_ctim = when;
}

void node_stat_locked(struct node *node, struct stat *status)
{
    catch_up_locked(node);
    *status = node->status;
    if (S_ISREG(status->st_mode)) {
        status->st_size = node->content.size;
        status->st_blocks = node->content.stored / 512;
    }
}

bool node_allows(const struct node *node, const struct caller *caller, int wanted)
{
    return caller_may(caller, &node->status, wanted) &&
           (!node->access || access_list_has(node->access, caller->key));
}

bool node_is_of(const struct node *node, const struct caller *caller)
{
    return node->access ? access_list_made_by(node->access, caller->key) : !node->guards;
}

/* The clock is the one that Linux stamps files by, so that these compare with granted ones. */
void node_touch_locked(struct node *node, int times)
{
    struct stat *status = &node->status;
    const struct timespec now = to_timespec(platform_now(CLOCK_REALTIME_COARSE));
    status->st_atim = times & ACCESSED ? now : status->st_atim;
    status->st_mtim = times & MODIFIED ? now : status->st_mtim;
    status->st_ctim = times & CHANGED ? now : status->st_ctim;
}

static int set_times_locked(struct node *node, const struct caller *caller, bool owns,
                            const struct timespec times[2])
{
    struct timespec *stamps[] = {&node->status.st_atim, &node->status.st_mtim};
    for (int i = 0; i < 2; i++)
        if (times[i].tv_nsec != UTIME_NOW && times[i].tv_nsec != UTIME_OMIT &&
            (uint64_t)times[i].tv_nsec >= SECOND)
            return -EINVAL;
    bool only_now = times[0].tv_nsec == UTIME_NOW && times[1].tv_nsec == UTIME_NOW;
    if (!owns && !(only_now && node_allows(node, caller, W_OK)))
        return only_now ? -EACCES : -EPERM;
    node_touch_locked(node, CHANGED);
    for (int i = 0; i < 2; i++)
        if (times[i].tv_nsec != UTIME_OMIT)
            *stamps[i] = times[i].tv_nsec == UTIME_NOW ? node->status.st_ctim : times[i];
    node_notify_locked(node, times[0].tv_nsec == UTIME_OMIT   ? IN_MODIFY
                             : times[1].tv_nsec == UTIME_OMIT ? IN_ACCESS
                                                              : IN_ATTRIB);
    return 0;
}

int node_change_locked(struct node *node, const struct caller *caller, const struct change *change)
{
    struct stat *status = &node->status;
    bool owns = node_is_of(node, caller) &&
                (!caller->user->uid.files || caller->user->uid.files == status->st_uid);
    catch_up_locked(node);
    if (change->what == CHANGE_TIMES)
        return set_times_locked(node, caller, owns, change->times);
    if (change->what == CHANGE_MODE
            ? !owns
            : !node_is_of(node, caller) || !may_chown(caller, status, change))
        return -EPERM;
    if (change->what == CHANGE_MODE) {
        status->st_mode = (status->st_mode & S_IFMT) | change->mode;
    } else {
        status->st_uid = change->user == KEEP_ID ? status->st_uid : change->user;
        status->st_gid = change->group == KEEP_ID ? status->st_gid : change->group;
    }
    node_touch_locked(node, CHANGED);
    node_notify_locked(node, IN_ATTRIB);
    return 0;
}

void node_notify_locked(struct node *node, uint32_t event)
{
    const struct name *name = LIST_FIRST(&node->names);
    event |= S_ISDIR(node->status.st_mode) ? IN_ISDIR : 0;
    if (name)
        watches_notify(&name->directory->watches, event, 0, name->text, node->access);
    watches_notify(&node->watches, event, 0, "", NULL);
}

/* ---- Names ----------------------------------------------------------------------------------- */

static int compare(const void *a, const void *b)
{
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

static long name_cost(const char *text)
{
    return (long)(sizeof(struct name) + strlen(text) + 1) + OVERHEAD;
}

struct name *name_find_locked(const struct node *directory, const char *text)
{
    struct name **found = tfind(&text, &directory->index, compare);
    return found ? *found : NULL;
}

struct name *name_new_locked(struct node *directory, const char *text)
{
    struct name *name = calloc(1, sizeof *name + strlen(text) + 1);
    if (!name || !quota_charge(directory->store->quota, MEMORY, name_cost(text))) {
        free(name);
        return NULL;
    }
    name->text = strcpy(name->bytes, text);
    if (!tsearch(name, &directory->index, compare)) {
        quota_refund(directory->store->quota, MEMORY, name_cost(text));
        free(name);
        return NULL;
    }
    name->directory = directory;
    directory->status.st_size += ENTRY_SIZE;
    name->position = directory->next_position++;
    TAILQ_INSERT_TAIL(&directory->entries, name, in_directory);
    return name;
}

static void name_free_locked(struct name *name)
{
    struct node *directory = name->directory;
    if (directory->last_listed == name)
        directory->last_listed = NULL;
    directory->status.st_size -= ENTRY_SIZE;
    tdelete(name, &directory->index, compare);
    TAILQ_REMOVE(&directory->entries, name, in_directory);
    quota_refund(directory->store->quota, MEMORY, name_cost(name->text));
    free(name);
}

/* A subdirectory's "." and ".." count too. */
static void count_link_locked(const struct name *name, int by)
{
    bool is_directory = S_ISDIR(name->node->status.st_mode);
    name->node->status.st_nlink += is_directory ? 2 * by : by;
    name->directory->status.st_nlink += is_directory ? by : 0;
    node_touch_locked(name->node, CHANGED);
}

void name_set_locked(struct name *name, struct node *node)
{
    struct node *old = name->node, *directory = name->directory;
    node_touch_locked(directory, MODIFIED | CHANGED);
    if (old) {
        count_link_locked(name, -1);
        LIST_REMOVE(name, of_node);
    }
    if (node) {
        name->node = node_hold_locked(node);
        count_link_locked(name, 1);
        LIST_INSERT_HEAD(&node->names, name, of_node);
    } else {
        name_free_locked(name);
    }
    if (node && S_ISDIR(node->status.st_mode)) {
        node_hold_locked(directory);
        node_put_locked(node->parent);
        node->parent = directory;
    }
    node_put_locked(old);
}

/* ---- Stores ---------------------------------------------------------------------------------- */

struct store *store_new(struct quota *quota, uint64_t size, const struct caller *owner)
{
    struct store *store = malloc(sizeof *store);
    if (!store || !(quota = quota_new(quota))) {
        free(store);
        return NULL;
    }
    *store = (struct store){.quota = quota, .processes = 1, .references = 1};
    quota_restrict(quota, MEMORY, size);
    quota->limit[HOST_FILES] /= 2; /* the rest is for opening them */
    for (int tree = 0; tree < TREES; tree++) {
        struct node *root = node_new_locked(store, NULL, owner, S_IFDIR | 01777, "");
        if (!(store->roots[tree] = root)) {
            store_leave(store);
            return NULL;
        }
        root->status.st_dev = device_new();
        root->status.st_nlink = 2;
        root->guards = tree == GUARDED_TREE;
    }
    return store;
}

struct store *store_join(struct store *store)
{
    store->processes++;
    return store;
}

/* With no recursion, since a tree may be of any depth. */
static void empty_locked(struct node *root)
{
    for (struct node *directory = root; directory;) {
        struct name *name = TAILQ_FIRST(&directory->entries);
        if (!name)
            directory = directory->parent;
        else if (!TAILQ_EMPTY(&name->node->entries))
            directory = name->node;
        else
            name_set_locked(name, NULL);
    }
}

void store_leave(struct store *store)
{
    if (--store->processes)
        return;
    mutex_lock(&store->mutex);
    for (int tree = 0; tree < TREES; tree++) {
        empty_locked(store->roots[tree]);
        node_put_locked(store->roots[tree]);
    }
    store->references--;
    unlock_or_free(store);
}

uint64_t store_used(const struct store *store)
{
    return (uint64_t)quota_used(store->quota, MEMORY);
}
