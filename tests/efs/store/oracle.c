/* The same random calls on an image and on the host's working directory. */
#include "rig.h"

#include <dirent.h>

static long result_of(long result)
{
    return result < 0 ? -errno : result;
}

static void compare_status(const struct stat *ours, const struct stat *host)
{
    EQUAL(ours->st_mode, host->st_mode);
    if (!S_ISDIR(host->st_mode)) { /* not every file system counts a directory's links */
        EQUAL(ours->st_nlink, host->st_nlink);
        EQUAL(ours->st_size, host->st_size);
    }
}

/* A directory that is open on both sides, and may have been removed. */
struct both {
    uint64_t inode;
    int file;
};

static bool count_entry(void *context, const struct efs_entry *entry)
{
    struct both *listing = context;
    struct stat host;
    OK(fstatat(listing->file, entry->name, &host, AT_SYMLINK_NOFOLLOW));
    EQUAL(entry->type, host.st_mode & S_IFMT);
    listing->inode++;
    return true;
}

static void compare_listing(struct efs *fs, struct both directory)
{
    struct both ours = {0, directory.file};
    struct stat host;
    char path[PATH_MAX], link[32], host_path[PATH_MAX] = "", top[PATH_MAX];
    OK(fstat(directory.file, &host));
    EQUAL(efs_list(fs, directory.inode, 0, count_entry, &ours), host.st_nlink ? 0 : -ENOENT);
    EQUAL(efs_locate(fs, directory.inode, path), host.st_nlink ? 0 : -ESTALE);
    if (!host.st_nlink)
        return;
    DIR *listing = fdopendir(openat(directory.file, ".", O_RDONLY));
    while (readdir(listing))
        ours.inode--;
    closedir(listing);
    OK(ours.inode);
    sprintf(link, "/proc/self/fd/%d", directory.file);
    TRUE(readlink(link, host_path, sizeof host_path - 1) > 0 && getcwd(top, sizeof top));
    OK(strcmp(path, host_path + strlen(top)));
}

static void one_call(struct efs *fs, struct both a, const char *x, struct both b, const char *y)
{
    static const unsigned flags[] = {0, 0, RENAME_NOREPLACE, RENAME_EXCHANGE};
    unsigned flag = flags[below(4)], choice = below(12);
    int64_t inode = lookup(fs, a.inode, x);
    snprintf(situation, sizeof situation, "call %u, flag %u: %.9s %.9s", choice, flag, x, y);
    if (choice < 3)
        EQUAL(MIN(make(fs, a.inode, x, S_IFDIR | 0700), 0), result_of(mkdirat(a.file, x, 0700)));
    else if (choice == 3 && flag)
        EQUAL(MIN(make(fs, a.inode, x, S_IFLNK), 0),
              result_of(symlinkat("where it leads", a.file, x)));
    else if (choice == 3)
        EQUAL(MIN(make(fs, a.inode, x, S_IFREG | 0600), 0),
              result_of(mknodat(a.file, x, S_IFREG | 0600, 0)));
    else if (choice == 4)
        EQUAL(inode < 0 ? inode : efs_link(fs, inode, b.inode, y, false, NULL),
              result_of(linkat(a.file, x, b.file, y, 0)));
    else if (choice < 7)
        EQUAL(efs_remove(fs, a.inode, x, false), result_of(unlinkat(a.file, x, 0)));
    else if (choice == 7)
        EQUAL(efs_remove(fs, a.inode, x, true), result_of(unlinkat(a.file, x, AT_REMOVEDIR)));
    else
        EQUAL(efs_rename(fs, a.inode, x, b.inode, y, flag),
              result_of(renameat2(a.file, x, b.file, y, flag)));
}

SCENARIO(names_behave_as_on_the_host)
{
    enum { OPEN = 5 };
    char longest[NAME_MAX + 2] = "";
    memset(longest, 'n', NAME_MAX + 1);
    const char *names[] = {"a", "b", "\xff'\n", "a", "b", longest + 1, ".", longest};
    struct disk disk = {0};
    struct efs *fs = create(&disk, 0);
    struct both directories[OPEN];
    umask(0);
    OK(chmod(".", 0755));
    for (int i = 0; i < OPEN; i++) {
        directories[i] = (struct both){EFS_ROOT, open(".", O_RDONLY)};
        OK(efs_hold(fs, EFS_ROOT));
    }
    for (int step = 0; step < 6000; step++) {
        struct both a = directories[below(OPEN)], b = directories[below(OPEN)];
        const char *x = names[below(8)];
        one_call(fs, a, x, b, names[below(7)]);
        compare_listing(fs, b);

        struct stat ours, host;
        int error = efs_lookup(fs, a.inode, x, true, &ours);
        EQUAL(error, result_of(fstatat(a.file, x, &host, AT_SYMLINK_NOFOLLOW)));
        if (error)
            continue;
        compare_status(&ours, &host);
        struct both *replaced = &directories[1 + below(OPEN - 1)], old = *replaced;
        if (S_ISDIR(ours.st_mode) && !below(4)) {
            *replaced = (struct both){ours.st_ino, openat(a.file, x, O_RDONLY)};
            close(old.file);
        }
        efs_release(fs, replaced->file == old.file ? ours.st_ino : old.inode, 1);
        if (!below(200))
            OK(efs_check(fs, NULL, NULL));
    }
    check_and_close(fs);
    disk_free(&disk);
}

/* Near the ends of trees of each height. */
static int64_t some_offset(void)
{
    static const int64_t pages[] = {0, 1, 73, 146, 73 * 73, 73 * 73 * 73, 73L * 73 * 73 * 73 * 73};
    int64_t offset = (pages[below(below(4) ? 4 : 7)] + below(80) - 40) * EFS_BLOCK;
    return MAX(offset, 0) + (below(2) ? below(EFS_BLOCK) : 0);
}

static void compare_range(struct efs *fs, uint64_t inode, int file, int64_t offset, size_t size)
{
    static char ours[MIB], host[MIB];
    long got = efs_read(fs, inode, ours, size, offset);
    EQUAL(got, pread(file, host, size, offset));
    OK(memcmp(ours, host, got));
}

SCENARIO(contents_behave_as_on_the_host)
{
    static char bytes[MIB];
    struct disk disk = {0};
    struct efs *fs = create(&disk, 0);
    uint64_t inode = put(fs, EFS_ROOT, "file", 0, 0), empty = blocks_used(fs);
    int file = open("file", O_RDWR | O_CREAT, 0644);
    for (int step = 0; step < 1500; step++) {
        int64_t offset = some_offset(), size = 1 + below(below(8) ? 3 * EFS_BLOCK : MIB / 2);
        unsigned choice = below(20);
        snprintf(situation, sizeof situation, "call %u: %ld at %ld", choice, size, offset);
        if (choice < 11) {
            fill(bytes, size, step);
            EQUAL(efs_write(fs, inode, bytes, size, offset), pwrite(file, bytes, size, offset));
        } else if (choice < 13) {
            EQUAL(resize(fs, inode, offset), ftruncate(file, offset));
        } else if (choice < 18) {
            int punch = FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE;
            int mode = choice < 16 ? punch : choice == 16 ? FALLOC_FL_KEEP_SIZE : 0;
            EQUAL(efs_allocate(fs, inode, mode, offset, size), fallocate(file, mode, offset, size));
        } else if (choice == 18) {
            OK(efs_sync(fs));
        } else if (!below(4)) {
            check_and_close(fs);
            fs = reopen(&disk);
        }
        struct stat ours, host;
        OK(efs_stat(fs, inode, &ours) | fstat(file, &host));
        EQUAL(ours.st_size, host.st_size);
        compare_range(fs, inode, file, MAX(offset - EFS_BLOCK, 0), size + 2 * EFS_BLOCK);
        compare_range(fs, inode, file, some_offset(), 40 * KIB);
    }
    OK(resize(fs, inode, 0));
    EQUAL(blocks_used(fs), empty);
    check_and_close(fs);
    disk_free(&disk);
}
