/* Directories. Each call finds all that it needs, and can fail, before it changes anything. */
#include "efs/files/files.h"

#include <sodium.h>
#include <stdio.h>

enum { MAX_LINKS = 65000, FIRST_PLACE = 2 }; /* "." and ".." come before */

int64_t name_place(const struct efs *fs, const char *text)
{
    uint64_t hash;
    crypto_shorthash((uint8_t *)&hash, (const uint8_t *)text, strlen(text),
                     fs->store.commit.name_key);
    return FIRST_PLACE + (hash >> 2);
}

static bool is_dots(const char *text)
{
    return !strcmp(text, ".") || !strcmp(text, "..");
}

static int get_directory(struct efs *fs, uint64_t inode, struct node **node)
{
    int error = node_get(fs, inode, node);
    return error ? error : S_ISDIR((*node)->record.mode) ? 0 : -ENOTDIR;
}

/* A name, whether it is there or not. */
struct spot {
    struct node *directory;
    struct node *node; /* or NULL */
    struct name name;
    bool collides; /* another name has its place: one chance in 2^62 for each, under a secret key */
};

static int find(struct efs *fs, uint64_t directory, const char *text, struct spot *spot)
{
    spot->node = NULL;
    spot->collides = false;
    int error = get_directory(fs, directory, &spot->directory);
    if (error)
        return error;
    if (is_dots(text))
        return node_get(fs, text[1] ? spot->directory->record.parent : directory, &spot->node);
    if (!*text || !spot->directory->record.links)
        return -ENOENT;
    if (strnlen(text, NAME_MAX + 1) > NAME_MAX)
        return -ENAMETOOLONG;
    if (strchr(text, '/'))
        return -EINVAL;

    int64_t place = name_place(fs, text);
    error = names_get(fs, directory, place, &spot->name);
    if (!error && !strcmp(spot->name.text, text))
        return node_get(fs, spot->name.inode, &spot->node);
    spot->collides = !error;
    spot->name.directory = directory;
    spot->name.place = place;
    strcpy(spot->name.text, text);
    return error == -ENOENT ? 0 : error;
}

/* Finds a name that must be new, and makes room for it. */
static int find_vacant(struct efs *fs, uint64_t directory, const char *text, struct spot *spot)
{
    int room = make_room(fs, true);
    int error = fs->store.stopped ? -EIO : find(fs, directory, text, spot);
    return error ? error : spot->node ? -EEXIST : spot->collides ? -ENOSPC : room;
}

/* Points a name at a node. What it named before is the caller's to deal with. */
static int attach(struct efs *fs, struct spot *spot, struct node *node)
{
    node_stamp(fs, spot->directory, true);
    node_stamp(fs, node, false);
    if (S_ISDIR(node->record.mode)) {
        node->record.parent = spot->name.directory;
        node->record.place = spot->name.place;
        spot->directory->record.links++;
    }
    spot->name.inode = node->inode;
    spot->name.type = node->record.mode & S_IFMT;
    return names_put(fs, &spot->name);
}

/* Accounts for a name's ceasing to lead to its node. */
static void detach(struct efs *fs, struct spot *spot)
{
    node_stamp(fs, spot->directory, true);
    spot->directory->record.links -= S_ISDIR(spot->node->record.mode);
}

int efs_lookup(struct efs *fs, uint64_t directory, const char *name, bool hold, struct stat *status)
{
    struct spot spot;
    int error = begin_reading(fs);
    if (!error && !(error = find(fs, directory, name, &spot))) {
        if (spot.node)
            node_give(fs, spot.node, hold, status);
        else
            error = -ENOENT;
    }
    return end_reading(fs, error);
}

/* ---- Making and removing --------------------------------------------------------------------- */

static int check_new(const struct efs_new *what)
{
    switch (what->mode & S_IFMT) {
    case S_IFLNK:
        if (!*what->target)
            return -ENOENT;
        return strnlen(what->target, PATH_MAX) == PATH_MAX ? -ENAMETOOLONG : 0;
    case S_IFREG:
    case S_IFDIR:
    case S_IFIFO:
    case S_IFSOCK:
        return 0;
    case S_IFCHR:
    case S_IFBLK:
        return -EPERM;
    default:
        return -EINVAL;
    }
}

static int set_target(struct efs *fs, struct node *node, const char *target)
{
    uint8_t *page;
    if (tree_change(&node->tree, 0, &page))
        return stop(&fs->store, "memory ran out");
    node->record.size = strlen(target);
    memcpy(page, target, node->record.size);
    return 0;
}

static int make(struct efs *fs, uint64_t directory, const char *name, const struct efs_new *what,
                struct node **node)
{
    struct spot spot;
    int error;
    if ((error = check_new(what)) || (error = find_vacant(fs, directory, name, &spot)) ||
        (error = node_new(fs, what, node)) || (error = attach(fs, &spot, *node)))
        return error;
    (*node)->record.changed = (*node)->record.modified;
    return S_ISLNK(what->mode) ? set_target(fs, *node, what->target) : 0;
}

int efs_make(struct efs *fs, uint64_t directory, const char *name, const struct efs_new *what,
             bool hold, struct stat *status)
{
    struct node *node;
    int error = begin_changing(fs);
    if (!error && !(error = make(fs, directory, name, what, &node)))
        node_give(fs, node, hold, status);
    return end_changing(fs, error);
}

static int add_link(struct efs *fs, uint64_t inode, uint64_t directory, const char *name,
                    struct node **node)
{
    struct spot spot;
    int error;
    if ((error = find_vacant(fs, directory, name, &spot)) || (error = node_get(fs, inode, node)))
        return error;
    struct record *record = &(*node)->record;
    if (S_ISDIR(record->mode))
        return -EPERM;
    if (!record->links || record->links >= MAX_LINKS)
        return record->links ? -EMLINK : -ENOENT;
    record->links++;
    return attach(fs, &spot, *node);
}

int efs_link(struct efs *fs, uint64_t inode, uint64_t directory, const char *name, bool hold,
             struct stat *status)
{
    struct node *node;
    int error = begin_changing(fs);
    if (!error && !(error = add_link(fs, inode, directory, name, &node)))
        node_give(fs, node, hold, status);
    return end_changing(fs, error);
}

static bool take_none(void *context, const struct name *name)
{
    (void)context, (void)name;
    return false;
}

static int check_removable(struct efs *fs, const struct node *node, bool as_directory)
{
    if (S_ISDIR(node->record.mode) != as_directory)
        return as_directory ? -ENOTDIR : -EISDIR;
    int error = as_directory ? names_each(fs, node->inode, 0, take_none, NULL) : -ENOENT;
    return error == -ENOENT ? 0 : error ? error : -ENOTEMPTY;
}

static int remove_name(struct efs *fs, uint64_t directory, const char *name, bool is_directory)
{
    struct spot spot;
    int error;
    if ((error = make_room(fs, false)) || (error = find(fs, directory, name, &spot)))
        return error;
    if (is_dots(name))
        return !is_directory ? -EISDIR : name[1] ? -ENOTEMPTY : -EINVAL;
    if ((error = spot.node ? check_removable(fs, spot.node, is_directory) : -ENOENT))
        return error;
    detach(fs, &spot);
    error = names_delete(fs, &spot.name);
    return error ? error : node_unlink(fs, spot.node);
}

int efs_remove(struct efs *fs, uint64_t directory, const char *name, bool is_directory)
{
    int error = begin_changing(fs);
    return end_changing(fs, error ? error : remove_name(fs, directory, name, is_directory));
}

/* ---- Renaming -------------------------------------------------------------------------------- */

/* Gives `refusal` if `directory` is the node, or lies below it. */
static int check_outside(struct efs *fs, uint64_t directory, const struct node *node, int refusal)
{
    if (!node || !S_ISDIR(node->record.mode))
        return 0;
    while (directory != node->inode) {
        struct record record;
        if (directory == EFS_ROOT || directory == node->record.parent)
            return 0;
        int error = node_peek(fs, directory, &record);
        if (error)
            return error;
        directory = record.parent;
    }
    return refusal;
}

static int check_rename(struct efs *fs, const struct spot *from, const struct spot *to,
                        unsigned flags)
{
    bool exchanges = flags == RENAME_EXCHANGE;
    if (!from->node || (exchanges && !to->node))
        return -ENOENT;
    if (flags == RENAME_NOREPLACE && to->node)
        return -EEXIST;
    int error;
    if ((error = check_outside(fs, to->name.directory, from->node, -EINVAL)) ||
        (error = check_outside(fs, from->name.directory, to->node,
                               exchanges ? -EINVAL : -ENOTEMPTY)))
        return error;
    if (!to->node)
        return to->collides ? -ENOSPC : 0;
    if (exchanges || to->node == from->node)
        return 0;
    return check_removable(fs, to->node, S_ISDIR(from->node->record.mode));
}

static int move(struct efs *fs, struct spot *from, struct spot *to, bool exchanges)
{
    detach(fs, from);
    if (to->node)
        detach(fs, to);
    int error = attach(fs, to, from->node);
    if (!error)
        error = exchanges ? attach(fs, from, to->node) : names_delete(fs, &from->name);
    return error || exchanges || !to->node ? error : node_unlink(fs, to->node);
}

static int rename_name(struct efs *fs, uint64_t from_directory, const char *from_name,
                       uint64_t to_directory, const char *to_name, unsigned flags)
{
    if (flags && flags != RENAME_NOREPLACE && flags != RENAME_EXCHANGE)
        return -EINVAL;
    if (is_dots(from_name) || is_dots(to_name))
        return !is_dots(from_name) && flags == RENAME_NOREPLACE ? -EEXIST : -EBUSY;

    /* In a full image a file can still replace another. */
    int room = make_room(fs, true), error = room ? make_room(fs, false) : 0;
    struct spot from, to;
    if (error || (error = find(fs, from_directory, from_name, &from)) ||
        (error = find(fs, to_directory, to_name, &to)) ||
        (error = check_rename(fs, &from, &to, flags)) || from.node == to.node)
        return error;
    return room && !to.node ? room : move(fs, &from, &to, flags == RENAME_EXCHANGE);
}

int efs_rename(struct efs *fs, uint64_t from_directory, const char *from, uint64_t to_directory,
               const char *to, unsigned flags)
{
    int error = begin_changing(fs);
    if (!error)
        error = rename_name(fs, from_directory, from, to_directory, to, flags);
    return end_changing(fs, error);
}

/* ---- Listing --------------------------------------------------------------------------------- */

struct listing {
    bool (*take)(void *context, const struct efs_entry *entry);
    void *context;
};

static bool list_name(void *context, const struct name *name)
{
    const struct listing *listing = context;
    struct efs_entry entry = {name->text, name->inode, name->type, name->place + 1};
    return listing->take(listing->context, &entry);
}

static int list(struct efs *fs, const struct node *node, int64_t position, struct listing listing)
{
    const struct efs_entry dots[FIRST_PLACE] = {{".", node->inode, S_IFDIR, 1},
                                                {"..", node->record.parent, S_IFDIR, 2}};
    if (position < 0 || !node->record.links)
        return position < 0 ? -EINVAL : -ENOENT;
    for (; position < FIRST_PLACE; position++)
        if (!listing.take(listing.context, &dots[position]))
            return 0;
    int error = names_each(fs, node->inode, position, list_name, &listing);
    return error == -ENOENT ? 0 : error;
}

int efs_list(struct efs *fs, uint64_t directory, int64_t position,
             bool (*take)(void *context, const struct efs_entry *entry), void *context)
{
    struct node *node;
    int error = begin_reading(fs);
    if (!error && !(error = get_directory(fs, directory, &node)))
        error = list(fs, node, position, (struct listing){take, context});
    return end_reading(fs, error);
}

int directory_path(struct efs *fs, uint64_t directory, char path[PATH_MAX])
{
    char *start = path + PATH_MAX - 1;
    *start = '\0';
    while (directory != EFS_ROOT) {
        struct record record;
        struct name name;
        int error = node_peek(fs, directory, &record);
        if (error || !S_ISDIR(record.mode) || !record.links)
            return error ? error : S_ISDIR(record.mode) ? -ESTALE : -ENOTDIR;
        if ((error = names_get(fs, record.parent, record.place, &name)))
            return error;
        size_t length = strlen(name.text);
        if (length >= (size_t)(start - path))
            return -ENAMETOOLONG;
        start = memcpy(start - length, name.text, length);
        *--start = '/';
        directory = record.parent;
    }
    memmove(path, start, path + PATH_MAX - start);
    return 0;
}

int efs_locate(struct efs *fs, uint64_t directory, char path[PATH_MAX])
{
    int error = begin_reading(fs);
    return end_reading(fs, error ? error : directory_path(fs, directory, path));
}
