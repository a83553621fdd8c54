/* The tree of mounts. */
#include "fs/mount.h"

#include <stdlib.h>
#include <string.h>

static struct point *point_new(struct point *parent, const char *path, size_t length)
{
    struct point *point = calloc(1, sizeof *point + length + 1);
    if (!point)
        return NULL;
    memcpy(point->path, path, length);
    point->name = parent ? strrchr(point->path, '/') + 1 : point->path;
    point->identity = identity_new();
    point->parent = parent;
    if (parent) {
        point->sibling = parent->children;
        parent->children = point;
    }
    return point;
}

int mounts_init(struct mounts *mounts)
{
    *mounts = (struct mounts){.root = point_new(NULL, "", 0)};
    return mounts->root ? 0 : -ENOMEM;
}

void mount_free(struct mount *mount)
{
    if (mount->ops->unmount)
        mount->ops->unmount(mount);
    free(mount);
}

void mounts_free(struct mounts *mounts)
{
    for (struct mount *mount; (mount = mounts->list); mount_free(mount))
        mounts->list = mount->next;
    for (struct point *point = mounts->root, *next; point; point = next) {
        if ((next = point->children)) {
            point->children = next->sibling;
        } else {
            next = point->parent;
            free(point);
        }
    }
    mounts->root = NULL;
}

struct point *point_child(const struct point *point, const char *name, size_t length)
{
    struct point *child = point ? point->children : NULL;
    while (child && (strncmp(child->name, name, length) || child->name[length]))
        child = child->sibling;
    return child;
}

struct point *mounts_point(struct mounts *mounts, const char *path)
{
    struct point *point = mounts->root;
    for (size_t end = 0; point && path[end];) {
        const char *name = path + end + 1;
        size_t length = strcspn(name, "/");
        struct point *child = point_child(point, name, length);
        end += 1 + length;
        point = child ? child : point_new(point, path, end);
    }
    return point;
}

static bool lies_below(const struct point *point, const struct point *above)
{
    while ((point = point->parent) && point != above) {}
    return point;
}

static bool gives_way(const struct mount *old, const struct mount *grant, const struct point *point)
{
    struct stat status;
    if (old->standing == GRANTED || grant->standing != GRANTED)
        return false;
    if (old->point == point || (old->is_one_file && lies_below(point, old->point)))
        return true;
    if (!lies_below(old->point, point) || (old->standing == OVER_GRANTS && !grant->is_one_file))
        return false;
    const struct entry entry = {grant, grant->root, old->point->path + strlen(point->path) + 1,
                                NULL};
    return !grant->read_only || grant->ops->stat(entry, &status) != -ENOENT;
}

/* Removes the point, and those above it, as far as they lead to nothing. */
static void prune(struct point *point)
{
    for (struct point *parent; (parent = point->parent) && !point->mount && !point->children;
         point = parent) {
        struct point **link = &parent->children;
        while (*link != point)
            link = &(*link)->sibling;
        *link = point->sibling;
        free(point);
    }
}

/* Nothing can lie below a file. */
static bool clashes(const struct mount *old, const struct mount *new, const struct point *point)
{
    return old->standing == GRANTED &&
           (old->point == point || (old->is_one_file && lies_below(point, old->point)) ||
            (new->is_one_file && lies_below(old->point, point)));
}

int mounts_add(struct mounts *mounts, const char *path, struct mount *mount)
{
    struct point *point = mounts_point(mounts, path);
    int error = !point ? -ENOMEM : mount->is_one_file && !point->parent ? -ENOTDIR : 0;
    for (const struct mount *old = mounts->list; old && !error; old = old->next)
        error = !clashes(old, mount, point) ? 0 : old->point == point ? -EEXIST : -ENOTDIR;
    if (error) {
        mount_free(mount);
        return error;
    }
    point->mount = mount;
    mount->point = point;
    for (struct mount **link = &mounts->list, *old; (old = *link);) {
        if (!gives_way(old, mount, point)) {
            link = &old->next;
            continue;
        }
        *link = old->next;
        if (old->point != point) {
            old->point->mount = NULL;
            prune(old->point);
        }
        mount_free(old);
    }
    mount->next = mounts->list;
    mounts->list = mount;
    return 0;
}
