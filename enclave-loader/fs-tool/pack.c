/* occlum-fs pack. It follows no symbolic link below the directory. */
#include "fs-tool/tool.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static struct efs *fs;
static struct trail trail;
static uint64_t done, total;

/* A file with several names, and its inode in the image. */
struct linked {
    dev_t device;
    ino_t number;
    uint64_t inode;
};
static void *linked_files;

static long inside(long result)
{
    if (result == -ENOSPC)
        die("%s: no space: the disk is full, or the image has reached its --limit", trail.text);
    return must_efs(result, trail.text);
}

/* What it counts for in the progress. */
static uint64_t weight(const struct stat *status)
{
    int64_t stored = status->st_blocks * 512 < status->st_size ? status->st_blocks * 512 : status->st_size;
    return EFS_BLOCK + (S_ISREG(status->st_mode) ? (uint64_t)stored : 0);
}

static int weigh(const char *path, const struct stat *status, int kind, struct FTW *place)
{
    (void)path, (void)place;
    total += kind == FTW_NS ? 0 : weight(status);
    progress(0, 0);
    return 0;
}

/* Returns where it stopped, which is before `end` if the file ends there. */
static int64_t copy_range(int file, uint64_t inode, int64_t at, int64_t end)
{
    static char bytes[BUFFER];
    for (long got = 1; at < end && got; progress(done += (uint64_t)got, total)) {
        got = must(pread(file, bytes, end - at < BUFFER ? (size_t)(end - at) : BUFFER, at), trail.text);
        for (long put = 0; put < got;)
            put += inside(efs_write(fs, inode, bytes + put, (size_t)(got - put), at + put));
        at += got;
    }
    return at;
}

/* Holes stay holes. */
static void copy_contents(int file, uint64_t inode, int64_t size)
{
    for (int64_t at = 0, end; at < size; at = end) {
        int64_t start = lseek(file, at, SEEK_DATA);
        if (start < 0 && errno == ENXIO)
            break;
        end = start < 0 ? size : lseek(file, at = start, SEEK_HOLE);
        end = end > at && end < size ? end : size;
        if (copy_range(file, inode, at, end) < end)
            die("%s: the file shrank while it was being read", trail.text);
    }
    inside(efs_change(fs, inode, &(struct efs_change){.what = EFS_SIZE, .size = size}, NULL));
}

static void copy_attributes(uint64_t inode, const struct stat *status)
{
    const struct efs_change change = {
        .what = (S_ISLNK(status->st_mode) ? 0 : EFS_MODE) | EFS_USER | EFS_GROUP | EFS_TIMES,
        .mode = status->st_mode & 01777,
        .user = given.has_owner ? given.user : status->st_uid,
        .group = given.has_owner ? given.group : status->st_gid,
        .times = {status->st_atim, status->st_mtim},
    };
    inside(efs_change(fs, inode, &change, NULL));
}

static int compare(const void *first, const void *second)
{
    const struct linked *a = first, *b = second;
    return a->device != b->device ? (a->device > b->device) - (a->device < b->device)
                                  : (a->number > b->number) - (a->number < b->number);
}

/* Where the image's inode for it is kept, which is 0 at first. NULL for a file with one name. */
static uint64_t *link_of(const struct stat *status)
{
    if (S_ISDIR(status->st_mode) || status->st_nlink < 2)
        return NULL;
    struct linked *new = needed(malloc(sizeof *new));
    *new = (struct linked){status->st_dev, status->st_ino, 0};
    struct linked *known = *(struct linked **)needed(tsearch(new, &linked_files, compare));
    if (known != new)
        free(new);
    return &known->inode;
}

static uint64_t make(int directory, const char *name, uint64_t parent, unsigned type)
{
    static char target[PATH_MAX + 1];
    struct stat made;
    if (S_ISCHR(type) || S_ISBLK(type))
        die("%s: an image cannot hold a device", trail.text);
    if (S_ISLNK(type))
        target[must(readlinkat(directory, name, target, PATH_MAX), trail.text)] = 0;
    const struct efs_new what = {type | 0777, 0, 0, S_ISLNK(type) ? target : NULL};
    inside(efs_make(fs, parent, name, &what, false, &made));
    return made.st_ino;
}

static void pack_directory(int directory, uint64_t inode);

static void pack_entry(int directory, const char *name, uint64_t parent)
{
    struct stat status;
    must(fstatat(directory, name, &status, AT_SYMLINK_NOFOLLOW), trail.text);
    if (is_the_output(&status))
        return;
    uint64_t *link = link_of(&status);
    progress(done += link && *link ? weight(&status) : EFS_BLOCK, total);
    if (link && *link) {
        inside(efs_link(fs, *link, parent, name, false, NULL));
        return;
    }
    const uint64_t inode = make(directory, name, parent, status.st_mode & S_IFMT);
    if (link)
        *link = inode;
    if (S_ISREG(status.st_mode) || S_ISDIR(status.st_mode)) {
        const int flags = O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC;
        int file = (int)must(openat(directory, name, flags), trail.text);
        if (S_ISDIR(status.st_mode))
            pack_directory(file, inode);
        else
            copy_contents(file, inode, status.st_size);
        close(file);
    }
    copy_attributes(inode, &status);
}

static void pack_directory(int directory, uint64_t inode)
{
    struct dirent **entries;
    long count = must(scandirat(directory, ".", &entries, NULL, alphasort), trail.text);
    for (long i = 0; i < count; free(entries[i++])) {
        const char *name = entries[i]->d_name;
        if (!strcmp(name, ".") || !strcmp(name, ".."))
            continue;
        size_t before = trail_add(&trail, name);
        pack_entry(directory, name, inode);
        trail_back(&trail, before);
    }
    free(entries);
}

void run_pack(void)
{
    struct stat status;
    const char *path = given.words[0];
    int directory = (int)must(open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC), path);
    must(fstat(directory, &status), path);
    fs = image_begin(given.words[1]);
    trail_start(&trail, path);
    size_t before = trail_add(&trail, ".");
    nftw(trail.text, weigh, 64, FTW_PHYS);
    trail_back(&trail, before);
    pack_directory(directory, EFS_ROOT);
    copy_attributes(EFS_ROOT, &status);
    close(directory);
    image_finish(fs);
}
