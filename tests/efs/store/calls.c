/* What the comparison with the host leaves out: attributes, holes, faults, limits and threads. */
#include "rig.h"

#include <pthread.h>

static struct disk disk;
static struct efs *fs;

static struct stat status_of(uint64_t inode)
{
    struct stat status;
    OK(efs_stat(fs, inode, &status));
    return status;
}

/* The rig's clock counts nanoseconds. */
#define TIME(inode, which) status_of(inode).st_##which##tim.tv_nsec

SCENARIO(modes_owners_and_times_last)
{
    fs = create(&disk, 0);
    uint64_t inode = put(fs, EFS_ROOT, "file", 1, 1), link = make(fs, EFS_ROOT, "link", S_IFLNK);
    struct efs_change change = {EFS_MODE | EFS_USER | EFS_GROUP | EFS_TIMES, S_IFDIR | 04751, 7, 8,
                                .times = {{-5, 1}, {INT64_C(1) << 40, 2}}};
    OK(efs_change(fs, inode, &change, NULL));
    EQUAL(efs_change(fs, link, &change, NULL), -EOPNOTSUPP);
    change.times[0].tv_nsec = 1000000000;
    EQUAL(efs_change(fs, inode, &change, NULL), -EINVAL);
    OK(efs_close(fs));

    fs = reopen(&disk);
    struct stat status = status_of(inode);
    TRUE(status.st_mode == (S_IFREG | 04751) && status.st_uid == 7 && status.st_gid == 8);
    TRUE(status.st_atim.tv_sec == -5 && status.st_mtim.tv_sec == INT64_C(1) << 40);
    long changed = TIME(inode, c), directory = TIME(EFS_ROOT, m);
    OK(efs_rename(fs, EFS_ROOT, "file", EFS_ROOT, "moved", 0));
    TRUE(TIME(inode, c) > changed && TIME(inode, m) == 2 && TIME(EFS_ROOT, m) > directory);
    change = (struct efs_change){EFS_TIMES, .times = {{0, UTIME_OMIT}, {0, UTIME_NOW}}};
    OK(efs_change(fs, inode, &change, NULL));
    TRUE(TIME(inode, a) == 1 && TIME(inode, m) == TIME(inode, c));
    long modified = TIME(inode, m);
    put(fs, EFS_ROOT, "moved", 1, 1);
    TRUE(TIME(inode, m) > modified);
    check_and_close(fs);
}

SCENARIO(holes_take_no_space_and_can_be_found)
{
    const int64_t far = INT64_C(1) << 40;
    fs = create(&disk, 0);
    uint64_t inode = put(fs, EFS_ROOT, "file", 2 * EFS_BLOCK, 1);
    EQUAL(efs_write(fs, inode, "x", 1, far + 5), 1);
    EQUAL(efs_write(fs, inode, "yz", 2, EFS_MAX_FILE - 1), 1);
    EQUAL(efs_write(fs, inode, "z", 1, EFS_MAX_FILE), -EFBIG);
    EQUAL(resize(fs, inode, EFS_MAX_FILE + 1), -EFBIG);
    EQUAL(efs_allocate(fs, inode, 0, INT64_MAX, INT64_MAX), -EFBIG);
    EQUAL(efs_allocate(fs, inode, 0, 0, far), -ENOSPC);
    EQUAL(efs_allocate(fs, inode, FALLOC_FL_PUNCH_HOLE, 0, 1), -EOPNOTSUPP);
    for (int pass = 0; pass < 2; pass++) {
        EQUAL(status_of(inode).st_blocks, 4 * 8);
        EQUAL(efs_seek(fs, inode, 9, SEEK_DATA), 9);
        EQUAL(efs_seek(fs, inode, 9, SEEK_HOLE), 2 * EFS_BLOCK);
        EQUAL(efs_seek(fs, inode, 2 * EFS_BLOCK, SEEK_DATA), far);
        EQUAL(efs_seek(fs, inode, far, SEEK_HOLE), far + EFS_BLOCK);
        EQUAL(efs_seek(fs, inode, EFS_MAX_FILE - 1, SEEK_HOLE), EFS_MAX_FILE);
        EQUAL(efs_seek(fs, inode, EFS_MAX_FILE, SEEK_HOLE), -ENXIO);
        check_and_close(fs);
        fs = reopen(&disk);
    }
    TRUE(disk.size < MIB);
    OK(resize(fs, inode, far));
    EQUAL(efs_seek(fs, inode, 2 * EFS_BLOCK, SEEK_DATA), -ENXIO);

    char bytes[3] = "abc";
    OK(efs_allocate(fs, inode, FALLOC_FL_ZERO_RANGE, 1, 3 * EFS_BLOCK));
    TRUE(efs_read(fs, inode, bytes, 3, EFS_BLOCK - 1) == 3 && !memcmp(bytes, "\0\0", 3));
    EQUAL(status_of(inode).st_blocks, 4 * 8);
    check_and_close(fs);
}

SCENARIO(wrong_calls_get_the_errors_of_linux)
{
    static char text[PATH_MAX + 1];
    fs = create(&disk, 0);
    uint64_t inode = put(fs, EFS_ROOT, "file", 1, 1), fifo = make(fs, EFS_ROOT, "fifo", S_IFIFO);
    EQUAL(efs_read(fs, EFS_ROOT, text, 1, 0), -EISDIR);
    EQUAL(resize(fs, fifo, 0), -EINVAL);
    EQUAL(resize(fs, inode, -1), -EINVAL);
    EQUAL(efs_read(fs, inode, text, 1, -1), -EINVAL);
    EQUAL(efs_write(fs, inode, text, 1, -1), -EINVAL);
    EQUAL(efs_readlink(fs, inode, text, 1), -EINVAL);
    EQUAL(efs_hold(fs, 99), -ENOENT);
    EQUAL(lookup(fs, inode, "."), -ENOTDIR);
    EQUAL(lookup(fs, EFS_ROOT, ".."), EFS_ROOT);
    EQUAL(make(fs, EFS_ROOT, "", S_IFREG), -ENOENT);
    EQUAL(make(fs, EFS_ROOT, "a/b", S_IFREG), -EINVAL);
    EQUAL(make(fs, EFS_ROOT, "..", S_IFDIR), -EEXIST);
    EQUAL(make(fs, EFS_ROOT, "device", S_IFCHR), -EPERM);
    EQUAL(efs_remove(fs, EFS_ROOT, "..", true), -ENOTEMPTY);
    EQUAL(efs_rename(fs, EFS_ROOT, "file", EFS_ROOT, "fifo", 3), -EINVAL);

    struct efs_new link = {.mode = S_IFLNK, .target = memset(text, 'x', PATH_MAX)};
    EQUAL(efs_make(fs, EFS_ROOT, "link", &link, false, NULL), -ENAMETOOLONG);
    link.target++;
    OK(efs_make(fs, EFS_ROOT, "link", &link, false, NULL));
    EQUAL(efs_readlink(fs, lookup(fs, EFS_ROOT, "link"), text, sizeof text), PATH_MAX - 1);
    uint64_t deep = EFS_ROOT;
    for (int i = 0; i < 16; i++)
        deep = make(fs, deep, text + PATH_MAX - NAME_MAX, S_IFDIR);
    EQUAL(efs_locate(fs, deep, text), -ENAMETOOLONG);
    OK(efs_locate(fs, deep - 1, text) | efs_close(fs));

    OK(try_open(&fs, &disk, &key, true));
    EQUAL(efs_write(fs, inode, text, 1, 0), -EROFS);
    EQUAL(efs_remove(fs, EFS_ROOT, "file", false), -EROFS);
    EQUAL(efs_change_key(fs, &other_key), -EROFS);
    OK(efs_sync(fs));
    check_and_close(fs);
}

static int copy_until_fault(void *budget, void *bytes, size_t size)
{
    memset(bytes, '!', size);
    return --*(int *)budget < 0 ? -EFAULT : 0;
}

SCENARIO(a_copy_that_faults_changes_only_what_it_counted)
{
    fs = create(&disk, 0);
    uint64_t inode = put(fs, EFS_ROOT, "file", 9000, 1);
    int budget = 0;
    struct efs_io io = {copy_until_fault, &budget, 3 * EFS_BLOCK, 0, false};
    EQUAL(efs_write_io(fs, inode, &io), -EFAULT);
    TRUE(holds(fs, inode, 9000, 1));
    budget = 1, io.append = true;
    EQUAL(efs_write_io(fs, inode, &io), 3 * EFS_BLOCK - 9000);
    TRUE(io.offset == 3 * EFS_BLOCK && status_of(inode).st_size == io.offset);
    char byte = 1;
    OK(resize(fs, inode, MIB));
    TRUE(efs_read(fs, inode, &byte, 1, io.offset) == 1 && !byte);
    check_and_close(fs);
}

struct listing {
    char name[NAME_MAX + 1];
    int64_t next;
};

static bool take_one(void *context, const struct efs_entry *entry)
{
    struct listing *listing = context;
    strcpy(listing->name, entry->name);
    listing->next = entry->next;
    return false;
}

SCENARIO(a_listing_survives_changes_to_its_directory)
{
    int seen[300] = {0};
    char name[16];
    fs = create(&disk, 0);
    for (int i = 0; i < 300; i++) {
        sprintf(name, "%d", i);
        make(fs, EFS_ROOT, name, S_IFREG);
    }
    for (struct listing at = {"", 0};; at.name[0] = '\0') {
        OK(efs_list(fs, EFS_ROOT, at.next, take_one, &at));
        if (!at.name[0])
            break;
        if (at.name[0] != '.') {
            seen[atoi(at.name)]++;
            sprintf(name, ".%.9s", at.name);
            OK(efs_rename(fs, EFS_ROOT, at.name, EFS_ROOT, name, 0));
        }
    }
    for (int i = 0; i < 300; i++)
        EQUAL(seen[i], 1);
    check_and_close(fs);
}

/* Behind the gate the x87 state is the program's. A full stack would fault at any use of it. */
SCENARIO(no_call_touches_the_floating_point_state)
{
    char name[NAME_MAX + 1];
    uint16_t x87;
    fs = create(&disk, 0);
    __builtin_ia32_ldmxcsr(0x1f80);
    __asm__ volatile("fninit; .rept 8; fld1; .endr");
    for (int i = 0; i < 1200; i++) {
        struct listing listing;
        sprintf(name, "%d.5e%0200d", i % 600, 0);
        if (i < 600) {
            OK(efs_hold(fs, put(fs, EFS_ROOT, name, 1, i)));
            OK(efs_list(fs, EFS_ROOT, 2, take_one, &listing));
        } else {
            OK(efs_remove(fs, EFS_ROOT, name, false));
            efs_release(fs, 2 + i % 600, 1);
        }
    }
    OK(efs_close(fs));
    __asm__ volatile("fnstsw %0; fninit" : "=m"(x87));
    OK(x87);
    EQUAL(__builtin_ia32_stmxcsr(), 0x1f80);
}

/* ---- Threads --------------------------------------------------------------------------------- */

enum { THREADS = 4, ROUNDS = 100, SIZE = 30000 };

static int copy_mark(void *mark, void *bytes, size_t size)
{
    memset(bytes, *(char *)mark, size);
    return 0;
}

/* Each replaces one name again and again, reads what it finds there, and appends to one log. */
static void *work(void *argument)
{
    char name[] = {'a' + (intptr_t)argument, 0};
    for (int round = 0; round < ROUNDS; round++) {
        struct stat status;
        uint64_t inode = make(fs, EFS_ROOT, name, S_IFREG);
        put(fs, EFS_ROOT, name, SIZE, inode);
        OK(efs_rename(fs, EFS_ROOT, name, EFS_ROOT, "shared", 0));
        OK(efs_lookup(fs, EFS_ROOT, "shared", true, &status));
        struct efs_io io = {copy_mark, name, 5000, 0, true};
        EQUAL(efs_write_io(fs, lookup(fs, EFS_ROOT, "log"), &io), 5000);
        if (round % 16 == 0)
            OK(efs_sync(fs));
        TRUE(holds(fs, status.st_ino, SIZE, status.st_ino));
        efs_release(fs, status.st_ino, 1);
    }
    return NULL;
}

SCENARIO(threads_share_an_image)
{
    pthread_t threads[THREADS];
    fs = create(&disk, 3 * MIB);
    uint64_t log = put(fs, EFS_ROOT, "log", 0, 0);
    for (intptr_t i = 0; i < THREADS; i++)
        OK(pthread_create(&threads[i], NULL, work, (void *)i));
    for (int i = 0; i < THREADS; i++)
        OK(pthread_join(threads[i], NULL));
    for (int i = 0; i < THREADS * ROUNDS; i++) {
        char line[5000];
        EQUAL(efs_read(fs, log, line, sizeof line, i * sizeof line), sizeof line);
        OK(memcmp(line, line + 1, sizeof line - 1));
    }
    OK(efs_remove(fs, EFS_ROOT, "log", false) | efs_remove(fs, EFS_ROOT, "shared", false));
    TRUE(blocks_used(fs) < 12);
    check_and_close(fs);
}

/* It reads more files than the cache has room for. */
static void *read_everything(void *argument)
{
    TRUE(holds(fs, 2, MIB, 1));
    for (uint64_t inode = 3; inode < 400; inode++)
        status_of(inode);
    return argument;
}

static void read_in_a_thread(void)
{
    pthread_t thread;
    OK(pthread_create(&thread, NULL, read_everything, NULL) || pthread_join(thread, NULL));
}

SCENARIO(a_thread_reads_while_a_write_waits_for_a_commit)
{
    fs = create(&disk, 3 * MIB);
    put(fs, EFS_ROOT, "read", MIB, 1);
    for (int i = 3; i < 400; i++) {
        char name[16];
        sprintf(name, "%d", i);
        make(fs, EFS_ROOT, name, S_IFREG);
    }
    uint64_t inode = put(fs, EFS_ROOT, "written", MIB, 2);
    OK(efs_sync(fs));
    disk.syncs = 0;
    disk.on_sync = read_in_a_thread;
    put(fs, EFS_ROOT, "written", MIB, 3);
    disk.on_sync = NULL;
    TRUE(disk.syncs > 0 && holds(fs, inode, MIB, 3));
    check_and_close(fs);
}
