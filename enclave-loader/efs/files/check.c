/* The check of a whole image: that each block is authentic, and that what they say agrees. */
#include "efs/files/files.h"

#include <inttypes.h>
#include <sodium.h>

struct check {
    struct efs *fs;
    void (*progress)(void *context, uint64_t done, uint64_t total);
    void *context;
    uint8_t *reached; /* a bit for each block */
    uint64_t blocks;
    uint64_t balance; /* the sum of `weight` over all links, less that over all counts of links */
    int error;
};

#define FAULT(check, ...) ((check)->error = say(&(check)->fs->store, -EIO, __VA_ARGS__))

static void reach(void *context, uint64_t block)
{
    struct check *check = context;
    const struct commit *commit = &check->fs->store.commit;
    if (block >= commit->blocks || check->reached[block / 8] >> block % 8 & 1) {
        FAULT(check, "block %" PRIu64 " is used twice, or lies outside the image", block);
        return;
    }
    check->reached[block / 8] |= 1 << block % 8;
    if (++check->blocks % 256 == 0 && check->progress)
        check->progress(check->context, check->blocks * EFS_BLOCK, commit->used * EFS_BLOCK);
}

static bool is_whole(struct check *check, const struct root *root)
{
    return tree_verify(&check->fs->store, root, reach, check) == (int64_t)root->pages;
}

static void fault_in(struct check *check, uint64_t inode, const char *what)
{
    struct name name;
    char path[PATH_MAX];
    if (!names_search(check->fs, inode, &name) && !directory_path(check->fs, name.directory, path))
        FAULT(check, "%s/%s %s", path, name.text, what);
    else
        FAULT(check, "inode %" PRIu64 " %s", inode, what);
}

/* Links are counted as a sum of these, which takes no memory for each inode. */
static uint64_t weight(const struct check *check, uint64_t inode)
{
    uint64_t hash;
    crypto_shorthash((uint8_t *)&hash, (const uint8_t *)&inode, sizeof inode,
                     check->fs->store.commit.name_key);
    return hash;
}

static bool check_name(void *context, const struct name *name)
{
    struct check *check = context;
    struct record record;
    bool is_directory = S_ISDIR(name->type);
    if (inodes_get(check->fs, name->inode, &record) || (record.mode & S_IFMT) != name->type ||
        name->place != name_place(check->fs, name->text) ||
        (is_directory && (record.parent != name->directory || record.place != name->place)))
        fault_in(check, name->inode, "does not agree with its name");
    check->balance += weight(check, name->inode);
    if (is_directory)
        check->balance += weight(check, name->directory); /* its ".." */
    return true;
}

static int check_inode(struct check *check, uint64_t inode)
{
    struct record record;
    int error = inodes_get(check->fs, inode, &record);
    if (error)
        return error;
    if (!is_whole(check, &record.contents))
        fault_in(check, inode, "is damaged");
    uint64_t orphan = inode - 1;
    if ((!orphans_next(check->fs, &orphan) && orphan == inode) != !record.links)
        fault_in(check, inode, "does not agree with the list of unlinked files");

    check->balance -= record.links * weight(check, inode);
    if (!S_ISDIR(record.mode) || !record.links)
        return 0;
    check->balance += (1 + (inode == EFS_ROOT)) * weight(check, inode); /* ".", and "/.." */
    error = names_each(check->fs, inode, 0, check_name, check);
    return error == -ENOENT ? 0 : error;
}

static void check_inodes(struct check *check)
{
    int error;
    uint64_t inode = 0;
    while (!(error = inodes_next(check->fs, &inode)))
        if (check_inode(check, inode))
            fault_in(check, inode, "cannot be read");
    if (error != -ENOENT)
        FAULT(check, "the inodes after %" PRIu64 " cannot be read", inode);
    if (!check->error && check->balance)
        FAULT(check, "the counts of links do not agree with the names");
}

static void check_space(struct check *check)
{
    struct store *store = &check->fs->store;
    bool agrees = check->blocks == store->commit.used;
    for (uint64_t group = 0; agrees && group < space_groups(store); group++) {
        const uint8_t *bits, *reached = check->reached + group * EFS_BLOCK;
        agrees = !tree_read(&store->space, group, 1, &bits) &&
                 (bits ? !memcmp(bits, reached, EFS_BLOCK) : sodium_is_zero(reached, EFS_BLOCK));
    }
    if (!agrees)
        FAULT(check, "the map of free space does not agree with the files: %" PRIu64
                     " blocks are in use, and %" PRIu64 " were found",
              store->commit.used, check->blocks);
}

static int check_all(struct check *check)
{
    struct store *store = &check->fs->store;
    uint64_t total = store->commit.used * EFS_BLOCK;
    if (!(check->reached = calloc(space_groups(store), EFS_BLOCK)))
        return -ENOMEM;
    for (uint64_t block = 0; block < HEADER_COPIES; block++)
        reach(check, block);

    if (!is_whole(check, &store->commit.space))
        FAULT(check, "the map of free space is damaged");
    if (!is_whole(check, &store->commit.tables) || !tables_are_sound(check->fs))
        FAULT(check, "the tables of names and inodes are damaged");
    check_inodes(check);
    if (!check->error)
        check_space(check);
    if (!headers_are_sound(store))
        check->error = -EIO;
    if (store->host.size(store->host.context) < (int64_t)store->commit.blocks * EFS_BLOCK)
        FAULT(check, "the image has been cut");

    if (check->progress)
        check->progress(check->context, total, total);
    free(check->reached);
    return check->error;
}

int efs_check(struct efs *fs, void (*progress)(void *context, uint64_t done, uint64_t total),
              void *context)
{
    struct check check = {.fs = fs, .progress = progress, .context = context};
    int error = begin_changing(fs);
    error = error == -EROFS ? 0 : error ? error : commit(fs);
    return end_changing(fs, error ? error : check_all(&check));
}
