/* Inodes in memory, their attributes, and how they end. */
#include "efs/files/files.h"

int nodes_init(struct efs *fs, uint64_t bytes)
{
    TAILQ_INIT(&fs->idle.nodes);
    TAILQ_INIT(&fs->dirty.nodes);
    fs->node_limit = MIN(bytes / (sizeof(struct node) + 16 + sizeof *fs->buckets), 1 << 18);
    fs->buckets = calloc(fs->node_limit, sizeof *fs->buckets);
    return fs->buckets ? 0 : -ENOMEM;
}

static void move_to(struct node *node, struct node_list *list)
{
    if (node->list) {
        TAILQ_REMOVE(&node->list->nodes, node, link);
        node->list->count--;
    }
    if ((node->list = list)) {
        TAILQ_INSERT_TAIL(&list->nodes, node, link);
        list->count++;
    }
}

static void requeue(struct efs *fs, struct node *node)
{
    move_to(node, node->dirty ? &fs->dirty : node->holds ? NULL : &fs->idle);
}

static void drop(struct node *node)
{
    tree_forget(&node->tree);
    move_to(node, NULL);
    LIST_REMOVE(node, bucket);
    free(node);
}

void nodes_free(struct efs *fs)
{
    for (uint64_t i = 0; fs->buckets && i < fs->node_limit; i++)
        while (!LIST_EMPTY(&fs->buckets[i]))
            drop(LIST_FIRST(&fs->buckets[i]));
    free(fs->buckets);
}

void nodes_trim(struct efs *fs)
{
    while (fs->idle.count > 1 && fs->idle.count + fs->dirty.count > fs->node_limit) {
        struct node *oldest = TAILQ_FIRST(&fs->idle.nodes);
        drop(oldest == fs->busy ? TAILQ_NEXT(oldest, link) : oldest);
    }
}

static struct node *find(struct efs *fs, uint64_t inode)
{
    struct node *node = LIST_FIRST(&fs->buckets[inode % fs->node_limit]);
    while (node && node->inode != inode)
        node = LIST_NEXT(node, bucket);
    return node;
}

static int add(struct efs *fs, uint64_t inode, const struct record *record, struct node **result)
{
    struct node *node = *result = malloc(sizeof *node);
    if (!node)
        return -ENOMEM;
    *node = (struct node){
        .inode = inode, .record = *record, .tree = {.store = &fs->store, .root = record->contents}};
    LIST_INSERT_HEAD(&fs->buckets[inode % fs->node_limit], node, bucket);
    requeue(fs, node);
    return 0;
}

int node_get(struct efs *fs, uint64_t inode, struct node **node)
{
    if ((*node = find(fs, inode))) {
        if ((*node)->list == &fs->idle)
            requeue(fs, *node);
        return 0;
    }
    struct record record;
    int error = inodes_get(fs, inode, &record);
    return error ? error : add(fs, inode, &record, node);
}

int node_peek(struct efs *fs, uint64_t inode, struct record *record)
{
    const struct node *node = find(fs, inode);
    if (!node)
        return inodes_get(fs, inode, record);
    *record = node->record;
    return 0;
}

int node_new(struct efs *fs, const struct efs_new *what, struct node **node)
{
    struct timespec now = fs->store.host.now(fs->store.host.context);
    struct record record = {
        .mode = S_ISLNK(what->mode) ? S_IFLNK | 0777 : what->mode & (S_IFMT | 07777),
        .links = S_ISDIR(what->mode) ? 2 : 1,
        .user = what->user,
        .group = what->group,
        .accessed = now,
        .modified = now,
        .changed = now,
    };
    uint64_t inode = fs->store.commit.next_inode++;
    int error = add(fs, inode, &record, node);
    return error ? error : inodes_add(fs, inode, &record);
}

void node_dirty(struct efs *fs, struct node *node)
{
    if (!node->dirty) {
        node->dirty = true;
        requeue(fs, node);
    }
}

void node_stamp(struct efs *fs, struct node *node, bool modified)
{
    node_dirty(fs, node);
    node->record.changed = fs->store.host.now(fs->store.host.context);
    if (modified)
        node->record.modified = node->record.changed;
}

int nodes_write_back(struct efs *fs)
{
    if (!fs->dirty.count)
        return 0;
    int error = tables_begin(fs);
    for (struct node *node; !error && (node = TAILQ_FIRST(&fs->dirty.nodes));) {
        if ((error = tree_flush(&node->tree)))
            break;
        node->record.contents = node->tree.root;
        error = inodes_set(fs, node->inode, &node->record);
        node->dirty = false;
        requeue(fs, node);
    }
    int ended = tables_end(fs);
    return error ? error : ended;
}

/* ---- The end of an inode --------------------------------------------------------------------- */

static int destroy(struct efs *fs, struct node *node)
{
    uint64_t inode = node->inode;
    int error = tree_cut(&node->tree, 0, UINT64_MAX);
    drop(node);
    return error ? stop(&fs->store, "a file cannot be freed") : inodes_delete(fs, inode);
}

int node_unlink(struct efs *fs, struct node *node)
{
    node_stamp(fs, node, false);
    node->record.links = S_ISDIR(node->record.mode) ? 0 : node->record.links - 1;
    if (node->record.links)
        return 0;
    return node->holds ? orphans_add(fs, node->inode) : destroy(fs, node);
}

static int reclaim(struct efs *fs, struct node *node)
{
    int error = orphans_delete(fs, node->inode);
    return error ? error : destroy(fs, node);
}

int nodes_reclaim_orphans(struct efs *fs)
{
    int error;
    for (uint64_t inode = 0; !(error = orphans_next(fs, &inode));) {
        struct node *node;
        if ((error = make_room(fs, false)) || (error = node_get(fs, inode, &node)) ||
            (error = reclaim(fs, node)))
            return error;
    }
    return error == -ENOENT ? 0 : error;
}

/* Gives false, and changes nothing, for the last holds of an orphan. */
static bool let_go(struct efs *fs, struct node *node, uint64_t count)
{
    if (!node)
        return true;
    if (count >= node->holds && !node->record.links && !fs->store.read_only)
        return false;
    node->holds -= MIN(count, node->holds);
    requeue(fs, node);
    return true;
}

void efs_release(struct efs *fs, uint64_t inode, uint64_t count)
{
    begin_reading(fs);
    if (end_reading(fs, let_go(fs, find(fs, inode), count)))
        return;

    /* With no room it stays an orphan, for the next opening. */
    bool can_change = !begin_changing(fs) && !make_room(fs, false);
    struct node *node = find(fs, inode);
    if (!let_go(fs, node, count)) {
        node->holds = 0;
        requeue(fs, node);
        if (can_change)
            reclaim(fs, node);
    }
    end_changing(fs, 0);
}

/* ---- Attributes ------------------------------------------------------------------------------ */

void node_give(struct efs *fs, struct node *node, bool hold, struct stat *status)
{
    const struct record *record = &node->record;
    if (hold && !node->holds++)
        requeue(fs, node);
    if (status)
        *status = (struct stat){
            .st_ino = node->inode,
            .st_mode = record->mode,
            .st_nlink = record->links,
            .st_uid = record->user,
            .st_gid = record->group,
            .st_size = S_ISDIR(record->mode) ? EFS_BLOCK : record->size,
            .st_blksize = EFS_BLOCK,
            .st_blocks = node->tree.root.pages * (EFS_BLOCK / 512),
            .st_atim = record->accessed,
            .st_mtim = record->modified,
            .st_ctim = record->changed,
        };
}

static int give(struct efs *fs, uint64_t inode, bool hold, struct stat *status)
{
    struct node *node;
    int error = begin_reading(fs);
    if (!error && !(error = node_get(fs, inode, &node)))
        node_give(fs, node, hold, status);
    return end_reading(fs, error);
}

int efs_hold(struct efs *fs, uint64_t inode)
{
    return give(fs, inode, true, NULL);
}

int efs_stat(struct efs *fs, uint64_t inode, struct stat *status)
{
    return give(fs, inode, false, status);
}

static bool is_time(struct timespec time)
{
    return time.tv_nsec == UTIME_NOW || time.tv_nsec == UTIME_OMIT ||
           (time.tv_nsec >= 0 && time.tv_nsec < 1000000000);
}

static void set_time(struct timespec *time, struct timespec given, struct timespec now)
{
    if (given.tv_nsec != UTIME_OMIT)
        *time = given.tv_nsec == UTIME_NOW ? now : given;
}

static int apply(struct efs *fs, struct node *node, const struct efs_change *change)
{
    struct record *record = &node->record;
    const struct timespec *times = change->times;
    if (change->what & EFS_TIMES && !(is_time(times[0]) && is_time(times[1])))
        return -EINVAL;
    if (change->what == EFS_TIMES && times[0].tv_nsec == UTIME_OMIT &&
        times[1].tv_nsec == UTIME_OMIT)
        return 0;
    if (change->what & EFS_MODE && S_ISLNK(record->mode))
        return -EOPNOTSUPP;
    int error = change->what & EFS_SIZE ? contents_resize(fs, node, change->size) : 0;
    if (error)
        return error;

    node_stamp(fs, node, change->what & EFS_SIZE);
    if (change->what & EFS_MODE)
        record->mode = (record->mode & S_IFMT) | (change->mode & 07777);
    if (change->what & EFS_USER)
        record->user = change->user;
    if (change->what & EFS_GROUP)
        record->group = change->group;
    if (change->what & EFS_TIMES) {
        set_time(&record->accessed, times[0], record->changed);
        set_time(&record->modified, times[1], record->changed);
    }
    return 0;
}

int efs_change(struct efs *fs, uint64_t inode, const struct efs_change *change, struct stat *status)
{
    struct node *node;
    int error;
    if (!(error = begin_changing(fs)) && !(error = make_room(fs, false)) &&
        !(error = node_get(fs, inode, &node)) && !(error = apply(fs, node, change)))
        node_give(fs, node, false, status);
    return end_changing(fs, error);
}
