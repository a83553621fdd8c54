/*
 * occlum-fs unpack. Nothing in an image can lead it elsewhere: each file is made anew, by one plain
 * name, in an open directory that this command made. All that happens in a private directory beside
 * the destination, and the tree gets its name once it is whole.
 */
#include "fs-tool/tool.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { INTO = O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC, MODE_BITS = 01777 };

static struct efs *fs;
static struct trail trail;
static uint64_t done, total;

/* It holds "tree", and under its inode's number each file that has several names. */
static char stage_path[PATH_MAX + 32];
static int stage;

static void remove_tree(int parent, const char *name)
{
    if (!unlinkat(parent, name, 0) || errno != EISDIR)
        return;
    fchmodat(parent, name, 0700, 0);
    int directory = openat(parent, name, INTO);
    struct dirent **entries = NULL;
    for (int i = scandirat(directory, ".", &entries, NULL, NULL); i-- > 0; free(entries[i]))
        if (strcmp(entries[i]->d_name, ".") && strcmp(entries[i]->d_name, ".."))
            remove_tree(directory, entries[i]->d_name);
    free(entries);
    close(directory);
    unlinkat(parent, name, AT_REMOVEDIR);
}

static void remove_stage(void)
{
    remove_tree(AT_FDCWD, stage_path);
}

/* Holes stay holes. */
static void copy_contents(int file, const struct stat *status)
{
    static char bytes[BUFFER];
    const uint64_t inode = status->st_ino;
    for (int64_t at = 0, end = 0; at < status->st_size;) {
        if (at >= end && (at = efs_seek(fs, inode, at, SEEK_DATA)) == -ENXIO)
            break;
        if (must_efs(at, trail.text) >= end)
            end = must_efs(efs_seek(fs, inode, at, SEEK_HOLE), trail.text);
        long got = efs_read(fs, inode, bytes, end - at < BUFFER ? (size_t)(end - at) : BUFFER, at);
        must_efs(got ? got : -EIO, trail.text);
        for (long put = 0; put < got;)
            put += must(pwrite(file, bytes + put, (size_t)(got - put), at + put), trail.text);
        at += got;
        progress(done += (uint64_t)got, total);
    }
    must(ftruncate(file, status->st_size), trail.text);
}

/* The owner is whoever unpacks it, and no set-ID bit is set. */
static void copy_attributes(int directory, const char *name, const struct stat *status)
{
    const struct timespec times[2] = {status->st_atim, status->st_mtim};
    must(utimensat(directory, name, times, AT_SYMLINK_NOFOLLOW), trail.text);
    if (!S_ISLNK(status->st_mode))
        must(fchmodat(directory, name, status->st_mode & MODE_BITS, 0), trail.text);
}

static void unpack_entry(void *context, const char *name, const struct stat *status);

static int unpack_directory(int parent, const char *name, uint64_t inode)
{
    must(mkdirat(parent, name, 0700), trail.text);
    int directory = (int)must(openat(parent, name, INTO), trail.text);
    for_each_entry(fs, inode, &trail, unpack_entry, &directory);
    return directory;
}

static void make(int directory, const char *name, const struct stat *status)
{
    static char target[PATH_MAX + 1];
    const unsigned type = status->st_mode & S_IFMT;
    if (S_ISDIR(type)) {
        close(unpack_directory(directory, name, status->st_ino));
    } else if (S_ISREG(type)) {
        int flags = O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC;
        int file = (int)must(openat(directory, name, flags, 0600), trail.text);
        copy_contents(file, status);
        must(close(file), trail.text);
    } else if (S_ISLNK(type)) {
        target[must_efs(efs_readlink(fs, status->st_ino, target, PATH_MAX), trail.text)] = 0;
        must(symlinkat(target, directory, name), trail.text);
    } else {
        must(mknodat(directory, name, (S_ISFIFO(type) ? S_IFIFO : S_IFSOCK) | 0600, 0), trail.text);
    }
    copy_attributes(directory, name, status);
}

static void unpack_entry(void *context, const char *name, const struct stat *status)
{
    char number[24];
    struct stat staged;
    const int directory = *(int *)context;
    progress(done += 64, total);
    if (S_ISDIR(status->st_mode) || status->st_nlink < 2) {
        make(directory, name, status);
        return;
    }
    sprintf(number, "%llu", (unsigned long long)status->st_ino);
    if (fstatat(stage, number, &staged, AT_SYMLINK_NOFOLLOW))
        make(stage, number, status);
    must(linkat(stage, number, directory, name, 0), trail.text);
}

/*
 * An empty directory is replaced, which the current one and a mount point cannot be. Returns the
 * bits that the new one may have: a private directory stays private, whatever the image says.
 */
static unsigned check_destination(const char *path, const char *parent)
{
    struct stat status, above, here;
    struct dirent **entries;
    if (lstat(path, &status) || !S_ISDIR(status.st_mode)) {
        refuse_existing(path);
        return MODE_BITS;
    }
    long count = must(scandir(path, &entries, NULL, NULL), path);
    for (long i = 0; i < count; i++)
        free(entries[i]);
    free(entries);
    if (count > 2)
        die("%s is not empty: name a new directory", path);
    must(stat(parent, &above), parent);
    if (above.st_dev != status.st_dev ||
        (!stat(".", &here) && here.st_dev == status.st_dev && here.st_ino == status.st_ino))
        die("%s is the current directory or a mount point: name a new directory in it", path);
    return (status.st_mode & 077) | S_IRWXU | S_ISVTX;
}

void run_unpack(void)
{
    char copy[PATH_MAX];
    struct statvfs space;
    struct stat root;
    const char *path = given.words[1];
    snprintf(copy, sizeof copy, "%s", path);
    const char *parent = dirname(copy);
    const unsigned allowed = check_destination(path, parent);
    fs = image_open(given.words[0], TO_READ);
    must_efs(efs_statvfs(fs, &space), given.words[0]);
    must_efs(efs_stat(fs, EFS_ROOT, &root), given.words[0]);
    total = (space.f_blocks - space.f_bfree) * EFS_BLOCK;

    umask(077);
    undo_with(remove_stage);
    snprintf(stage_path, sizeof stage_path, "%s/.occlum-fs-XXXXXX", parent);
    must(mkdtemp(stage_path) ? 0 : -1, path);
    stage = (int)must(open(stage_path, INTO), path);
    int tree = unpack_directory(stage, "tree", EFS_ROOT);
    image_close(fs);
    must(syncfs(tree), path);
    progress(0, 0);
    must(renameat(stage, "tree", AT_FDCWD, path), path);
    remove_stage();
    keep_the_work();
    must(futimens(tree, (struct timespec[]){root.st_atim, root.st_mtim}), path);
    must(fchmod(tree, root.st_mode & allowed), path);
    sync_directory_of(path);
}
