/* The tree of mounts. */
#include "fs/mount.h"

#include <stdlib.h>
#include <string.h>

/* What every runtime starts with. */
static int (*const built_in[])(struct mounts *) = {devices_mount};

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
    int error = mounts->root ? 0 : -ENOMEM;
    for (size_t i = 0; i < sizeof built_in / sizeof *built_in && !error; i++)
        error = built_in[i](mounts);
    return error;
}

static void mount_free(struct mount *mount)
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

int mounts_add(struct mounts *mounts, const char *path, struct mount *mount)
{
    struct point *point = mounts_point(mounts, path);
    if (!point || point->mount) {
        mount_free(mount);
        return point ? -EEXIST : -ENOMEM;
    }
    point->mount = mount;
    mount->point = point;
    mount->next = mounts->list;
    mounts->list = mount;
    return 0;
}
