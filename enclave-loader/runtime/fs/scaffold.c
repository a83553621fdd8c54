/* The directories that are made up to lead to mounts. The walk itself passes through them. */
#include "fs/listing.h"

void point_stat(const struct point *point, struct stat *status)
{
    const struct mount *mount = point->mount;
    if (!mount || !mount->is_one_file ||
        mount->ops->stat((struct entry){mount, mount->root, ".", NULL}, status))
        identity_stat(mount && mount->identity.inode ? mount->identity : point->identity,
                      S_IFDIR | 0555, status);
}

static int find_child(struct listing *listing, struct listed *entry)
{
    return listing_find_point((const struct point *)listing->file.node, entry, &(int64_t){0});
}

static const struct file_ops directory_ops = {LISTING_OPS};

static int scaffold_stat(struct entry entry, struct stat *status)
{
    point_stat((const struct point *)entry.directory, status);
    return 0;
}

static int scaffold_open(struct entry entry, struct opening *opening, struct file **file)
{
    const struct point *point = (const struct point *)entry.directory;
    struct listing *listing = file_new(&directory_ops, sizeof *listing, opening->quota, 0);
    if (!listing)
        return -ENFILE;
    struct stat parent;
    point_stat(point->parent ? point->parent : point, &parent);
    listing->parent_inode = parent.st_ino;
    listing->find = find_child;
    listing->file.node = entry.directory;
    *file = &listing->file;
    return 0;
}

static const struct mount_ops scaffold_ops = {.stat = scaffold_stat, .open = scaffold_open};

const struct mount scaffold = {.ops = &scaffold_ops, .read_only = true};
