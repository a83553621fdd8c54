/* A full image, a full host, reuse, and what a large image costs. */
#include "rig.h"

static struct disk disk;

/* Gives the size at which the file would grow no more. */
static size_t fill_up(struct efs *fs, uint64_t inode, unsigned pattern)
{
    static char bytes[8 * MIB];
    size_t size = 0;
    long written;
    fill(bytes, sizeof bytes, pattern);
    while ((written = efs_write(fs, inode, bytes + size, 1 + below(60000), size)) > 0)
        size += written;
    EQUAL(written, -ENOSPC);
    return size;
}

static void live_with_a_full_disk(struct efs *fs, size_t room)
{
    uint64_t kept = put(fs, EFS_ROOT, "kept", 50000, 1), inode = put(fs, EFS_ROOT, "large", 0, 0);
    put(fs, EFS_ROOT, "new", 100, 3), put(fs, EFS_ROOT, "old", 0, 0);
    size_t size = fill_up(fs, inode, 2);
    TRUE(size > room * 8 / 10 && disk.size <= room);
    EQUAL(make(fs, EFS_ROOT, "more", S_IFDIR), -ENOSPC);
    EQUAL(make(fs, EFS_ROOT, "kept", S_IFDIR), -EEXIST);
    EQUAL(efs_allocate(fs, kept, 0, MIB, 1), -ENOSPC);
    OK(efs_close(fs));

    fs = reopen(&disk);
    TRUE(holds(fs, inode, size, 2) && holds(fs, kept, 50000, 1));
    put(fs, EFS_ROOT, "large", size, 4); /* what is there can be written over */
    TRUE(holds(fs, inode, size, 4));
    OK(efs_rename(fs, EFS_ROOT, "new", EFS_ROOT, "old", 0));
    OK(efs_check(fs, NULL, NULL));
    OK(efs_remove(fs, EFS_ROOT, "large", false));
    TRUE(fill_up(fs, put(fs, EFS_ROOT, "again", 0, 0), 5) >= size - EFS_BLOCK);
    TRUE(holds(fs, kept, 50000, 1) && disk.size <= room);
    check_and_close(fs);
}

SCENARIO(an_image_at_its_limit_loses_nothing)
{
    live_with_a_full_disk(create(&disk, 3 * MIB), 3 * MIB);
    struct efs *fs = reopen(&disk);
    struct statvfs status;
    OK(efs_statvfs(fs, &status));
    TRUE(status.f_blocks * status.f_frsize == 3 * MIB && status.f_bavail <= 1);
    EQUAL(efs_change_limit(fs, 2 * MIB), -EINVAL);
    OK(efs_change_limit(fs, 5 * MIB) | efs_close(fs));
    fs = reopen(&disk);
    put(fs, EFS_ROOT, "more", MIB, 1);
    check_and_close(fs);
}

SCENARIO(a_full_host_loses_nothing)
{
    disk.capacity = 3 * MIB;
    live_with_a_full_disk(create(&disk, 0), 3 * MIB);
    OK(disk.messages);
}

/* As on a host that copies on write, or in an image that was copied with holes. */
SCENARIO(writes_that_the_host_refuses_are_kept_for_later)
{
    struct efs *fs = create(&disk, 0);
    uint64_t inode = put(fs, EFS_ROOT, "file", 0, 0);
    for (unsigned round = 0; round < 6; round++) {
        disk.write_error = -ENOSPC;
        size_t size = round % 2 ? fill_up(fs, inode, round) : 9000;
        put(fs, EFS_ROOT, "file", round % 2 ? 0 : size, round);
        EQUAL(efs_sync(fs), -ENOSPC);
        TRUE(holds(fs, inode, size, round));
        disk.write_error = 0;
        OK(efs_check(fs, NULL, NULL));
        TRUE(holds(fs, inode, size, round));
        OK(resize(fs, inode, 0));
    }
    check_and_close(fs);
}

/* Long names, so that the tables are what fills it. Whatever was accepted can be committed. */
SCENARIO(an_image_full_of_names_can_be_emptied)
{
    struct efs *fs = create(&disk, 3 * MIB);
    char name[NAME_MAX + 1];
    int count = 0;
    int64_t inode;
    do
        sprintf(name, "%0255d", count);
    while ((inode = make(fs, EFS_ROOT, name, S_IFREG)) > 0 && ++count);
    EQUAL(inode, -ENOSPC);
    TRUE(count > 2000);
    OK(efs_check(fs, NULL, NULL));
    for (int i = 0; i < count; i++)
        OK(efs_change(fs, 2 + i, &(struct efs_change){.what = EFS_MODE, .mode = 0600}, NULL));
    for (int i = 0; i < count; i++) {
        sprintf(name, "%0255d", i);
        OK(efs_hold(fs, 2 + i) | efs_remove(fs, EFS_ROOT, name, false));
    }
    check_and_close(fs);
    fs = reopen(&disk);
    put(fs, EFS_ROOT, name, 2 * MIB, 1);
    check_and_close(fs);
}

/* Only what adds a name or a page is ever refused, and never a commit. */
SCENARIO(random_calls_at_the_limit_never_get_stuck)
{
    struct efs *fs = create(&disk, 2 * MIB);
    int refusals = 0;
    for (int step = 0; step < 12000; step++) {
        char name[NAME_MAX + 1], other[NAME_MAX + 1];
        unsigned number = below(1500), choice = below(16);
        sprintf(name, "%0*u", 5 + number % 250, number);
        sprintf(other, "%0*u", 5 + (number + 1) % 250, number + 1);
        int64_t inode = lookup(fs, EFS_ROOT, name), offset = (int64_t)below(99) << below(37);
        long result = 0;
        snprintf(situation, sizeof situation, "step %d, call %u", step, choice);
        if (inode < 0)
            result = make(fs, EFS_ROOT, name, S_IFREG);
        else if (choice < 5)
            result = efs_write(fs, inode, name, sizeof name, offset);
        else if (choice < 7)
            result = efs_rename(fs, EFS_ROOT, name, EFS_ROOT, other, 0);
        else if (choice < 9)
            result = efs_link(fs, inode, EFS_ROOT, other, false, NULL);
        else if (choice < 13)
            OK(resize(fs, inode, offset));
        else if (choice < 15)
            OK((below(4) ? 0 : efs_hold(fs, inode)) | efs_remove(fs, EFS_ROOT, name, false));
        else
            OK(below(8) ? 0 : efs_sync(fs));
        TRUE(result >= 0 || result == -ENOSPC || result == -EEXIST);
        refusals += result == -ENOSPC;
    }
    TRUE(refusals > 500);
    check_and_close(fs);
}

SCENARIO(freed_space_is_used_again)
{
    struct efs *fs = create(&disk, 0);
    for (int round = 0; round < 12; round++) {
        put(fs, EFS_ROOT, "file", MIB, round);
        if (round % 2)
            OK(efs_remove(fs, EFS_ROOT, "file", false));
        if (round % 3)
            OK(efs_sync(fs));
    }
    TRUE(disk.size < 3 * MIB);
    check_and_close(fs);
}

SCENARIO(a_scan_of_a_large_file_leaves_the_cache_alone)
{
    struct efs *fs = create(&disk, 0);
    uint64_t large = put(fs, EFS_ROOT, "large", 2 * MIB, 1);
    TRUE(holds(fs, large, 2 * MIB, 1)); /* some of it is dirty */
    uint64_t small = put(fs, EFS_ROOT, "small", 200 * KIB, 2);
    OK(efs_sync(fs));
    TRUE(holds(fs, large, 2 * MIB, 1));
    disk.blocks_read = 0;
    TRUE(holds(fs, small, 200 * KIB, 2) && holds(fs, small, 200 * KIB, 2));
    OK(disk.blocks_read);
    check_and_close(fs);
}

/* The sanitizers have it. */
size_t __sanitizer_get_current_allocated_bytes(void);

static uint64_t reads_to_open(void)
{
    disk.blocks_read = 0;
    OK(efs_close(reopen(&disk)));
    return disk.blocks_read;
}

/* It is large enough for a second page of the bitmap. */
SCENARIO(a_large_image_needs_no_more_memory_and_no_longer_to_open)
{
    static char bytes[MIB];
    OK(efs_close(create(&disk, 0)));
    uint64_t reads = reads_to_open();
    disk_resize(&disk, 160 * MIB);
    size_t before = __sanitizer_get_current_allocated_bytes(), most = 0;

    struct efs *fs = reopen(&disk);
    uint64_t inode = put(fs, EFS_ROOT, "large", 0, 0);
    for (int i = 0; i < 4000; i++) {
        char name[16];
        sprintf(name, "%d", i);
        put(fs, EFS_ROOT, name, i % 4 ? 0 : 100, i);
        if (i < 130)
            EQUAL(efs_write(fs, inode, bytes, MIB, (int64_t)i * MIB), MIB);
        EQUAL(efs_read(fs, inode, bytes, 1, below(MIN(i + 1, 130) * MIB)), 1);
        most = MAX(most, __sanitizer_get_current_allocated_bytes() - before);
    }
    TRUE(most > EFS_MIN_CACHE / 2);
    EQUAL(MAX(most, EFS_MIN_CACHE), EFS_MIN_CACHE);
    OK(efs_close(fs));
    TRUE(reads_to_open() <= reads + 1); /* the tables' tree is one level higher */

    fs = reopen(&disk);
    OK(efs_check(fs, NULL, NULL) | efs_remove(fs, EFS_ROOT, "large", false));
    TRUE(blocks_used(fs) < 1500);
    check_and_close(fs);
}

int __sanitizer_install_malloc_and_free_hooks(void (*on_malloc)(const volatile void *, size_t),
                                              void (*on_free)(const volatile void *));
static size_t peak;

static void note_free(const volatile void *memory)
{
    (void)memory;
    peak = MAX(peak, __sanitizer_get_current_allocated_bytes());
}

static void note_malloc(const volatile void *memory, size_t size)
{
    (void)size;
    note_free(memory);
}

/* Each of these inodes has a page of the tables to itself, which writing it back makes dirty. */
SCENARIO(scattered_changes_to_inodes_stay_within_the_cache)
{
    enum { APART = 26, FILES = 600 * APART };
    static char bytes[MIB / 4];
    struct efs *fs = create(&disk, 0);
    for (int i = 0; i < FILES; i++) {
        char name[16];
        sprintf(name, "%d", i);
        TRUE(make(fs, EFS_ROOT, name, S_IFREG) > 0);
    }
    OK(efs_close(fs));
    disk_resize(&disk, disk.size + 16 * MIB);
    size_t before = __sanitizer_get_current_allocated_bytes();
    TRUE(__sanitizer_install_malloc_and_free_hooks(note_malloc, note_free));

    fs = reopen(&disk);
    for (int i = 0; i < 900; i++) {
        uint64_t inode = 3 + i * 77 * APART % FILES;
        OK(efs_change(fs, inode, &(struct efs_change){.what = EFS_MODE}, NULL));
        if (i % 95 == 93)
            EQUAL(efs_write(fs, 2, bytes, sizeof bytes, 0), sizeof bytes);
    }
    EQUAL(MAX(peak - before, EFS_MIN_CACHE), EFS_MIN_CACHE);
    check_and_close(fs);
}

/* The host refuses writes now and then, so flushes and commits break off anywhere. */
SCENARIO(random_refusals_of_the_host_lose_nothing)
{
    enum { FILES = 4, SIZE = 120 * EFS_BLOCK };
    static char wanted[FILES][SIZE], bytes[SIZE];
    struct efs *fs = create(&disk, 4 * MIB);
    int refusals = 0;
    for (int i = 0; i < FILES; i++)
        OK(resize(fs, put(fs, EFS_ROOT, (char[]){'a' + i, 0}, 0, 0), SIZE));
    for (int step = 0; step < 1000; step++) {
        unsigned file = below(FILES), at = below(SIZE), size = 1 + below(SIZE - at) / 4;
        long result;
        snprintf(situation, sizeof situation, "step %d", step);
        disk.write_error = below(3) ? 0 : below(2) ? -EIO : -ENOSPC;
        if (!below(6)) {
            result = efs_sync(fs);
        } else if (!below(4)) {
            int punch = FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE;
            if (!(result = efs_allocate(fs, 2 + file, punch, at, size)))
                memset(wanted[file] + at, 0, size);
        } else {
            fill(bytes, size, step);
            result = efs_write(fs, 2 + file, bytes, size, at);
            memcpy(wanted[file] + at, bytes, MAX(result, 0));
        }
        TRUE(result >= 0 || result == disk.write_error);
        refusals += result < 0;
    }
    TRUE(refusals > 20);
    disk.write_error = 0;
    OK(efs_close(fs));
    fs = reopen(&disk);
    for (int i = 0; i < FILES; i++) {
        EQUAL(efs_read(fs, 2 + i, bytes, SIZE, 0), SIZE);
        OK(memcmp(bytes, wanted[i], SIZE));
    }
    check_and_close(fs);
}
