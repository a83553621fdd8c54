/* Keys, refusals, anchors, and what the host can see. */
#include "rig.h"

static struct disk disk, old, fork_of;

static void refused(const struct efs_key *with, int error, const char *message)
{
    struct efs *fs;
    struct disk before = {0};
    disk_copy(&before, &disk);
    forget_messages(&disk);
    EQUAL(try_open(&fs, &disk, with, false), error);
    TRUE(disk.messages == 1 && strstr(disk.said, message));
    TRUE(disk.size == before.size && !memcmp(disk.bytes, before.bytes, disk.size));
    OK(memcmp(disk.anchor, before.anchor, sizeof disk.anchor));
    disk_free(&before);
}

static struct efs_key passphrase(const char *text)
{
    return (struct efs_key){text, strlen(text), true, 1, 8};
}

SCENARIO(each_refusal_has_its_own_message)
{
    struct efs_key words = passphrase("words");
    struct efs *fs;
    OK(efs_close(create(&disk, 0)));
    refused(&other_key, -EKEYREJECTED, "wrong key for this image");
    refused(&words, -EKEYREJECTED, "takes no passphrase");
    refused(&(struct efs_key){.bytes = "short", .size = 5}, -EKEYREJECTED, "wrong key");
    struct efs_host host = host_of(&disk);
    EQUAL(efs_create(&fs, &host, &key, &(struct efs_options){0}), -EEXIST);
    EQUAL(efs_open(&fs, &host, &key, &(struct efs_options){.cache = MIB - 1}), -EINVAL);

    disk_resize(&disk, disk.size - 1);
    refused(&key, -EIO, "has been cut");
    disk.bytes[8] = disk.bytes[EFS_BLOCK + 8] = 2;
    refused(&key, -EPROTONOSUPPORT, "newer format");
    fill(disk.bytes, disk.size, 1);
    refused(&key, -EMEDIUMTYPE, "not an encrypted image");
    disk_resize(&disk, 0);
    refused(&key, -EMEDIUMTYPE, "not an encrypted image");
    EQUAL(efs_create(&fs, &host, &key, &(struct efs_options){.limit = MIB - 1}), -EINVAL);
    OK(disk.size);
}

SCENARIO(the_key_changes_to_a_passphrase_and_back)
{
    struct efs_key words = passphrase("open sesame"), wrong = passphrase("open sesamE");
    struct efs_key dear = words, empty = passphrase("");
    dear.kibibytes = MIB + 1;
    struct efs *fs = create(&disk, 0);
    uint64_t inode = put(fs, EFS_ROOT, "file", 9000, 1);
    EQUAL(efs_change_key(fs, &dear), -EINVAL);
    EQUAL(efs_change_key(fs, &empty), -EINVAL);
    OK(efs_change_key(fs, &words) | efs_close(fs));
    refused(&key, -EKEYREJECTED, "takes a passphrase");
    refused(&wrong, -EKEYREJECTED, "wrong key for this image");

    OK(try_open(&fs, &disk, &words, false));
    OK(efs_check(fs, NULL, NULL) | efs_change_key(fs, &other_key) | efs_close(fs));
    refused(&key, -EKEYREJECTED, "wrong key for this image");
    OK(try_open(&fs, &disk, &other_key, true));
    TRUE(holds(fs, inode, 9000, 1));
    check_and_close(fs);
}

static void write_once(struct disk *on, unsigned pattern)
{
    struct efs *fs = reopen(on);
    put(fs, EFS_ROOT, "file", 100, pattern);
    OK(efs_close(fs));
}

/* The host shows another image. The anchor stays. */
static void show(const struct disk *image)
{
    disk_resize(&disk, image->size);
    memcpy(disk.bytes, image->bytes, image->size);
}

static void reset_anchor(void)
{
    struct efs *fs;
    struct efs_host host = host_of(&disk);
    OK(efs_open(&fs, &host, &key, &(struct efs_options){.reset_anchor = true}));
    OK(efs_close(fs));
}

SCENARIO(an_anchor_shows_a_rollback)
{
    struct efs *fs;
    disk.uses_anchor = true;
    OK(efs_close(create(&disk, 0)));
    disk_copy(&old, &disk);
    write_once(&disk, 1);
    disk_copy(&fork_of, &disk);
    show(&old);
    refused(&key, -ESTALE, "rolled back");
    EQUAL(try_open(&fs, &disk, &key, true), -ESTALE);

    show(&fork_of); /* only the headers */
    memcpy(disk.bytes, old.bytes, 2 * EFS_BLOCK);
    refused(&key, -ESTALE, "rolled back");

    disk_free(&old);
    OK(efs_close(create(&old, 0)));
    show(&old);
    refused(&key, -ESTALE, "another image");
}

/* The host keeps a commit whose anchor was never stored, and shows it in place of the next. */
SCENARIO(an_anchor_shows_a_commit_that_was_given_up)
{
    disk.uses_anchor = true;
    OK(efs_close(create(&disk, 0)));
    disk_copy(&old, &disk);
    struct efs *fs = reopen(&disk);
    disk.anchor_error = -EIO;
    for (int i = 0; i < 3; i++) {
        put(fs, EFS_ROOT, "file", 100, i);
        EQUAL(efs_sync(fs), -EIO);
    }
    EQUAL(efs_close(fs), -EIO);
    disk.anchor_error = 0;
    disk_copy(&fork_of, &disk);

    show(&old);
    write_once(&disk, 7);
    show(&fork_of);
    refused(&key, -ESTALE, "rolled back");
}

SCENARIO(an_anchor_that_failed_or_came_late_raises_no_alarm)
{
    disk.uses_anchor = true;
    struct efs *fs = create(&disk, 0);
    disk_copy(&old, &disk);
    put(fs, EFS_ROOT, "file", 100, 1);
    disk.anchor_error = -EIO;
    EQUAL(efs_sync(fs), -EIO);
    disk.anchor_error = 0;
    OK(efs_sync(fs));
    TRUE(memcmp(disk.anchor, old.anchor, sizeof disk.anchor));
    OK(efs_close(fs));

    write_once(&disk, 2);
    memcpy(disk.anchor, old.anchor, sizeof disk.anchor);
    OK(efs_close(reopen(&disk)));
    show(&old); /* that opening brought the anchor up to date */
    refused(&key, -ESTALE, "rolled back");
}

SCENARIO(an_anchor_is_added_kept_and_reset)
{
    struct efs *fs;
    OK(efs_close(create(&disk, 0)));
    disk_copy(&fork_of, &disk);
    for (int i = 0; i < 9; i++)
        write_once(&fork_of, i);
    disk.uses_anchor = true;
    EQUAL(try_open(&fs, &disk, &key, true), -ESTALE);
    write_once(&disk, 1);
    disk_copy(&old, &disk);

    disk.has_anchor = false;
    refused(&key, -ESTALE, "anchor is missing");
    disk.anchor_error = -EACCES;
    refused(&key, -EACCES, "anchor cannot be read");
    disk.anchor_error = 0, disk.has_anchor = true, disk.uses_anchor = false;
    refused(&key, -ESTALE, "not written without it");
    OK(try_open(&fs, &disk, &key, true) || efs_close(fs));
    disk.uses_anchor = true;
    show(&fork_of); /* further on, but from before the anchor */
    refused(&key, -ESTALE, "another image");

    /* A backup is restored on purpose. What came after it is then refused. */
    show(&old);
    for (int i = 0; i < 5; i++)
        write_once(&disk, i);
    disk_copy(&fork_of, &disk);
    show(&old);
    reset_anchor();
    write_once(&disk, 3);
    show(&fork_of);
    refused(&key, -ESTALE, "another image");

    disk.uses_anchor = false;
    reset_anchor();
    write_once(&disk, 4);
}

/* One image is handed out twice, and the host shows the busier copy in place of the other. */
SCENARIO(copies_that_each_get_an_anchor_are_told_apart)
{
    OK(efs_close(create(&disk, 0)));
    disk.uses_anchor = true;
    disk_copy(&fork_of, &disk);
    write_once(&disk, 1);
    for (int i = 0; i < 5; i++)
        write_once(&fork_of, i);
    show(&fork_of);
    refused(&key, -ESTALE, "another image");
}

SCENARIO(a_crash_while_an_anchor_is_added_or_reset_raises_no_alarm)
{
    for (int reset = 0; reset < 2; reset++) {
        disk_free(&old);
        old.uses_anchor = reset;
        OK(efs_close(create(&old, 0)));
        old.uses_anchor = true;
        for (int call = 1, error = -1; error; call++) {
            struct efs *fs;
            snprintf(situation, sizeof situation, "reset %d, call %d", reset, call);
            disk_copy(&disk, &old);
            disk.dies_in = call;
            struct efs_host host = host_of(&disk);
            error = efs_open(&fs, &host, &key, &(struct efs_options){.reset_anchor = reset});
            error = error ? error : efs_close(fs);
            disk.dies_in = disk.dead = 0;

            /* And again, with the anchor one commit behind. */
            fs = reopen(&disk);
            put(fs, EFS_ROOT, "file", 100, 1);
            disk.anchor_error = -EIO;
            EQUAL(efs_close(fs), -EIO);
            disk.anchor_error = 0;
            check_and_close(reopen(&disk));
            show(&old);
            refused(&key, -ESTALE, "");
        }
    }
}

SCENARIO(a_change_of_key_that_fails_says_to_keep_both_keys)
{
    disk.uses_anchor = true;
    struct efs *fs = create(&disk, 0);
    disk.anchor_error = -EIO;
    EQUAL(efs_change_key(fs, &other_key), -EIO);
    TRUE(strstr(disk.said, "keep both keys"));
    EQUAL(efs_close(fs), -EIO);
    disk.anchor_error = 0;
    OK(try_open(&fs, &disk, &other_key, false));
    check_and_close(fs);
}

/* Every write is looked at, and not only what is left at the end. */
SCENARIO(the_host_sees_only_noise)
{
    static char text[50 * EFS_BLOCK];
    for (size_t i = 0; i < sizeof text; i++)
        text[i] = "secret!!"[i % 8];
    disk.logs = true;
    struct efs *fs = create(&disk, 0);
    uint64_t directory = make(fs, EFS_ROOT, "secret directory", S_IFDIR | 0755);
    uint64_t inode = make(fs, directory, "secret file", S_IFREG | 0644);
    EQUAL(efs_write(fs, inode, text, sizeof text, 0), sizeof text);
    OK(efs_allocate(fs, inode, 0, MIB, 9 * EFS_BLOCK));
    OK(efs_make(fs, directory, "l", &(struct efs_new){S_IFLNK, 0, 0, "secret"}, false, NULL));
    OK(efs_close(fs));

    for (const struct event *event = disk.events; event < disk.events + disk.event_count; event++) {
        if (event->kind != WROTE)
            continue;
        TRUE(!memmem(event->bytes, EFS_BLOCK, "secret", 6));
        TRUE(!memmem(event->bytes, EFS_BLOCK, "SQLite", 6));
        if (event->offset < 2 * EFS_BLOCK)
            continue;
        int counts[256] = {0}; /* 16 on average: 64 is less likely than 1 in 10^18 */
        for (int i = 0; i < EFS_BLOCK; i++)
            TRUE(++counts[event->bytes[i]] < 64);
        for (const struct event *other = disk.events; other < event; other++)
            TRUE(memcmp(other->bytes, event->bytes, 16));
    }
}

/* Other names, another tree and other sizes, in as many pages: the host sees the same calls. */
SCENARIO(the_host_cannot_tell_two_trees_apart)
{
    disk.logs = old.logs = true;
    struct efs *fs = create(&disk, 0);
    put(fs, EFS_ROOT, "a", 2 * EFS_BLOCK, 1);
    put(fs, EFS_ROOT, "b", 9 * EFS_BLOCK + 1, 2);
    OK(efs_close(fs));
    fs = create(&old, 0);
    uint64_t directory = make(fs, EFS_ROOT, "a directory with a long name", S_IFDIR | 0700);
    put(fs, directory, "one", 5 * EFS_BLOCK + 99, 3);
    put(fs, directory, "another", 6 * EFS_BLOCK - 7, 4);
    OK(efs_close(fs));

    EQUAL(disk.size, old.size);
    EQUAL(disk.event_count, old.event_count);
    for (size_t i = 0; i < disk.event_count; i++)
        TRUE(disk.events[i].kind == old.events[i].kind &&
             disk.events[i].offset == old.events[i].offset);
}
