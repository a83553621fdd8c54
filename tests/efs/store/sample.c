/* For test_format.py: the files of the test vector, to and from "sample.img". */
#include "rig.h"

static struct disk disk = {.uses_anchor = true, .has_anchor = true};
static const struct efs_key passphrase = {"correct horse", 13, true, 2, 64};

static void save(const char *path, const void *bytes, size_t size)
{
    FILE *file = fopen(path, "w");
    TRUE(fwrite(bytes, size, 1, file) == 1 && !fclose(file));
}

static struct efs *make_sample(void)
{
    struct efs *fs = create(&disk, 16 * MIB);
    uint64_t hello = make(fs, EFS_ROOT, "hello.txt", S_IFREG | 0644);
    uint64_t directory = make(fs, EFS_ROOT, "caf\xc3\xa9", S_IFDIR | 0750);
    uint64_t sparse = make(fs, directory, "sparse", S_IFREG | 0600);
    EQUAL(efs_write(fs, hello, "Hello, world!\n", 14, 0), 14);
    EQUAL(efs_write(fs, sparse, "far away", 8, 75 * EFS_BLOCK - 4), 8);
    OK(efs_link(fs, hello, directory, "same", false, NULL));
    make(fs, EFS_ROOT, "link", S_IFLNK);
    make(fs, EFS_ROOT, "fifo", S_IFIFO | 0600);
    struct efs_change change = {EFS_USER | EFS_GROUP | EFS_TIMES, .user = 1000, .group = 100,
                                .times = {{-1, 2}, {3, 4}}};
    OK(efs_change(fs, hello, &change, NULL));
    OK(efs_hold(fs, make(fs, EFS_ROOT, "orphan", S_IFREG)));
    OK(efs_remove(fs, EFS_ROOT, "orphan", false) | efs_sync(fs));
    return fs;
}

TOOL(write_sample)
{
    struct efs *fs = make_sample();
    save("keyed.img", disk.bytes, disk.size);
    OK(efs_change_key(fs, &passphrase));
    save("sample.img", disk.bytes, disk.size);
    save("anchor", disk.anchor, sizeof disk.anchor);
    OK(efs_close(fs));
}

TOOL(read_sample)
{
    struct efs *fs;
    disk_resize(&disk, MIB);
    disk_resize(&disk, read(open("sample.img", O_RDONLY), disk.bytes, MIB));
    EQUAL(read(open("anchor", O_RDONLY), disk.anchor, EFS_ANCHOR_SIZE), EFS_ANCHOR_SIZE);
    OK(try_open(&fs, &disk, &passphrase, false));

    char text[32] = "";
    struct stat status;
    uint64_t directory = lookup(fs, EFS_ROOT, "caf\xc3\xa9");
    OK(efs_lookup(fs, directory, "same", false, &status));
    TRUE(status.st_nlink == 2 && status.st_uid == 1000 && status.st_mtim.tv_nsec == 4);
    EQUAL(efs_read(fs, status.st_ino, text, sizeof text, 0), 14);
    EQUAL(efs_read(fs, lookup(fs, directory, "sparse"), text + 14, 9, 75 * EFS_BLOCK - 4), 8);
    OK(strcmp(text, "Hello, world!\nfar away"));
    check_and_close(fs);
}
