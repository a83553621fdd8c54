/* Every block of a small image is changed, moved, replayed and cut, at rest and while open. */
#include "efs/files/files.h"
#include "rig.h"

enum { AGES = 3 };
static struct disk good, past[AGES], foreign, disk;
static struct facts truth;
static uint64_t blocks, caught;

static void populate(struct efs *fs, struct disk *on, struct disk *ages)
{
    uint64_t directory = make(fs, EFS_ROOT, "directory", S_IFDIR | 0755);
    make(fs, directory, "link", S_IFLNK);
    uint64_t sparse = put(fs, directory, "sparse", 100, 1);
    EQUAL(efs_write(fs, sparse, "far", 3, 75 * EFS_BLOCK), 3);
    for (int age = 0; age <= AGES; age++) {
        char name[200];
        for (int i = 0; i < 8; i++) {
            sprintf(name, "%0150d", age * 8 + i); /* so that each table has several pages */
            make(fs, directory, name, S_IFREG | 0600);
        }
        put(fs, EFS_ROOT, "rewritten", 3 * EFS_BLOCK + 5, age);
        OK(efs_sync(fs));
        if (ages && age < AGES)
            disk_copy(&ages[age], on);
    }
}

static int compare_hashes(const void *a, const void *b)
{
    return memcmp(a, b, sizeof(uint64_t));
}

static void prepare(void)
{
    struct efs *fs = create(&foreign, 0); /* under the same key */
    populate(fs, &foreign, NULL);
    OK(efs_close(fs));
    fs = create(&good, 0);
    populate(fs, &good, past);
    gather(fs, &truth);
    qsort(truth.hashes, truth.count, sizeof *truth.hashes, compare_hashes);
    OK(efs_close(fs));

    blocks = good.size / EFS_BLOCK;
    good.was_read = calloc(blocks, 1);
    fs = reopen(&good);
    uint64_t used = blocks_used(fs);
    check_and_close(fs);
    for (uint64_t block = 0; block < blocks; block++)
        used -= good.was_read[block];
    OK(used); /* so `was_read` is just the blocks in use */
}

static uint8_t *at(struct disk *image, uint64_t block)
{
    return image->bytes + block * EFS_BLOCK;
}

enum { FLIP, ZERO, SWAP_NEXT, SWAP_IN_USE, FROM_FOREIGN, CUT, REMOVE, REPLAY };
enum { ATTACKS = REPLAY + AGES };

static void attack(int how, uint64_t block)
{
    uint64_t other = (block + 1) % blocks;
    while (how == SWAP_IN_USE && (other == block || !good.was_read[other] || below(8)))
        other = (other + 1) % blocks;
    struct disk *source = how == FROM_FOREIGN ? &foreign : &past[MAX(how - REPLAY, 0)];
    if (how == FLIP) {
        at(&disk, block)[below(EFS_BLOCK)] ^= 1 << below(8);
    } else if (how == ZERO) {
        memset(at(&disk, block), 0, EFS_BLOCK);
    } else if (how == SWAP_NEXT || how == SWAP_IN_USE) {
        memcpy(at(&disk, block), at(&good, other), EFS_BLOCK);
        memcpy(at(&disk, other), at(&good, block), EFS_BLOCK);
    } else if (how == CUT) {
        disk_resize(&disk, block * EFS_BLOCK + below(2) * below(EFS_BLOCK));
    } else if (how == REMOVE) {
        memmove(at(&disk, block), at(&disk, block + 1), (blocks - block - 1) * EFS_BLOCK);
        disk_resize(&disk, disk.size - EFS_BLOCK);
    } else if (block * EFS_BLOCK < source->size) {
        memcpy(at(&disk, block), at(source, block), EFS_BLOCK);
    }
}

/* A crash can leave the second copy of the header one commit behind, so that is not a fault. */
static bool is_harmed(void)
{
    if (disk.size < good.size)
        return true;
    for (uint64_t block = 0; block < blocks; block++)
        if (good.was_read[block] && memcmp(at(&disk, block), at(&good, block), EFS_BLOCK) &&
            (block != 1 || memcmp(at(&disk, 1), at(&past[AGES - 1], 1), EFS_BLOCK)))
            return true;
    return false;
}

/* All that can be read is right, and all that cannot gave -EIO and a message. */
static void read_all(struct efs *fs)
{
    static struct facts facts;
    gather(fs, &facts);
    for (size_t i = 0; i < facts.count; i++)
        TRUE(bsearch(&facts.hashes[i], truth.hashes, truth.count, 8, compare_hashes));
    TRUE(facts.failures ? disk.messages > 0 : facts.sum == truth.sum);
    caught += facts.failures > 0;
}

static void try_each(bool while_open)
{
    prepare();
    for (uint64_t block = 0; block < blocks; block++) {
        for (int how = 0; how < ATTACKS; how++) {
            snprintf(situation, sizeof situation, "attack %d on block %lu", how, block);
            struct efs *fs = NULL;
            disk_copy(&disk, &good);
            if (while_open)
                fs = reopen(&disk);
            attack(how, block);
            bool harmed = is_harmed();
            int error = fs ? 0 : try_open(&fs, &disk, &key, true);
            if (error) {
                TRUE(harmed && disk.messages);
                EQUAL(error, disk.size < 8 ? -EMEDIUMTYPE : -EIO);
                continue;
            }
            read_all(fs);
            EQUAL(efs_check(fs, NULL, NULL), harmed ? -EIO : 0);
            EQUAL(disk.messages > 0, harmed);
            OK(efs_close(fs));
        }
    }
    TRUE(caught > 50);
}

SCENARIO(every_block_is_attacked_at_rest)
{
    try_each(false);
}

SCENARIO(every_block_is_attacked_while_open)
{
    try_each(true);
}

/* Nothing that a writer does with a damaged block makes wrong data authentic. */
SCENARIO(writing_over_damage_does_not_launder_it)
{
    enum { SIZE = 3 * EFS_BLOCK + 5 };
    char wanted[SIZE], got[SIZE];
    int stops = 0;
    prepare();
    for (uint64_t block = 2; block < blocks; block++) {
        if (!good.was_read[block])
            continue;
        snprintf(situation, sizeof situation, "block %lu", block);
        disk_copy(&disk, &good);
        struct efs *fs = reopen(&disk);
        int64_t inode = lookup(fs, EFS_ROOT, "rewritten");
        OK(efs_close(fs));
        fs = reopen(&disk);
        at(&disk, block)[9] ^= 1;

        fill(wanted, SIZE, AGES);
        long written = efs_write(fs, inode, "new", 3, EFS_BLOCK + 7);
        int64_t made = make(fs, EFS_ROOT, "another", S_IFDIR | 0700);
        int closed = efs_close(fs);
        TRUE((written == 3 || written == -EIO) && (made > 0 || made == -EIO));
        TRUE(!closed || (closed == -EIO && strstr(disk.said, "out of use")));
        stops += closed != 0;
        if (written == 3 && !closed)
            memcpy(wanted + EFS_BLOCK + 7, "new", 3);

        at(&disk, block)[9] ^= 1;
        fs = reopen(&disk);
        EQUAL(efs_read(fs, inode, got, SIZE, 0), SIZE);
        OK(memcmp(got, wanted, SIZE));
        EQUAL(lookup(fs, EFS_ROOT, "another") > 0, made > 0 && !closed);
        check_and_close(fs);
    }
    TRUE(stops > 0);
}

SCENARIO(a_damaged_file_is_named_and_can_be_removed)
{
    struct efs *fs = create(&good, 0);
    uint64_t directory = make(fs, EFS_ROOT, "in", S_IFDIR | 0755);
    uint64_t inode = put(fs, directory, "victim", 2 * EFS_BLOCK, 1);
    uint64_t other = put(fs, directory, "other", 100, 2);
    OK(efs_close(fs));

    fs = reopen(&good);
    EQUAL(lookup(fs, directory, "victim"), inode);
    good.was_read = calloc(good.size / EFS_BLOCK, 1);
    TRUE(holds(fs, inode, 2 * EFS_BLOCK, 1));
    OK(efs_close(fs));
    for (uint64_t block = 0; block < good.size / EFS_BLOCK; block++) {
        if (!good.was_read[block])
            continue;
        disk_copy(&disk, &good);
        at(&disk, block)[0] ^= 1;
        fs = reopen(&disk);
        char bytes[2 * EFS_BLOCK];
        EQUAL(efs_read(fs, inode, bytes, sizeof bytes, 0), -EIO);
        EQUAL(efs_check(fs, NULL, NULL), -EIO);
        TRUE(strstr(disk.said, "/in/victim is damaged"));
        OK(efs_remove(fs, directory, "victim", false));
        TRUE(holds(fs, other, 100, 2));
        caught += efs_check(fs, NULL, NULL) == 0; /* a lost index leaves its pages in use */
        OK(efs_close(fs));
    }
    EQUAL(caught, 2);
}

/* Whoever had a key that was changed since can forge the pages of that time. */
SCENARIO(a_forged_pointer_cannot_lead_outside_the_map_of_free_space)
{
    const uint64_t forged[] = {1, 3 * GROUP, UINT64_MAX};
    for (size_t i = 0; i < sizeof forged / sizeof *forged; i++) {
        struct node *node;
        struct efs *fs = create(&disk, 0);
        uint64_t inode = put(fs, EFS_ROOT, "file", 100, 1);
        OK(efs_sync(fs) | node_get(fs, inode, &node));
        node->tree.root.top.block = forged[i];
        EQUAL(efs_remove(fs, EFS_ROOT, "file", false), -EIO);
        TRUE(strstr(disk.said, "lies outside the image"));
        EQUAL(efs_close(fs), -EIO);
        disk_free(&disk);
    }
}

SCENARIO(any_byte_of_a_header_is_noticed_and_mended)
{
    prepare();
    for (int byte = 0; byte < 400; byte++) {
        snprintf(situation, sizeof situation, "byte %d", byte);
        disk_copy(&disk, &good);
        at(&disk, byte % 2)[byte] ^= 1 << below(8);
        struct efs *fs = reopen(&disk);
        TRUE(strstr(disk.said, "a copy of the header, is damaged"));
        OK(efs_close(fs));
        OK(memcmp(disk.bytes, good.bytes, good.size));

        at(&disk, 0)[byte] ^= 2;
        at(&disk, 1)[byte] ^= 2;
        EQUAL(try_open(&fs, &disk, &key, false),
              byte < 8 ? -EMEDIUMTYPE : byte < 12 ? -EPROTONOSUPPORT : -EIO);
    }
}

SCENARIO(a_host_that_cannot_read_gives_an_error_and_no_data)
{
    struct efs *fs = create(&disk, 0);
    uint64_t inode = put(fs, EFS_ROOT, "file", 2 * MIB, 1);
    OK(efs_sync(fs));
    disk.read_error = -EBADF;
    char byte;
    EQUAL(efs_read(fs, inode, &byte, 1, 0), -EIO);
    TRUE(strstr(disk.said, "cannot be read"));
    disk.read_error = 0;
    TRUE(holds(fs, inode, 2 * MIB, 1));
    check_and_close(fs);
}
