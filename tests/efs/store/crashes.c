/* Kills and power cuts. The host logs a long run, and each point of the log becomes an image. */
#include "rig.h"

#include <sys/wait.h>

static struct disk live, durable, crashed;

/* What the files were after each step, and how long the log was then. */
static struct state {
    uint64_t digest;
    size_t events;
    bool was_synced;
} states[1000];
static size_t state_count;

static void note_state(struct efs *fs, bool was_synced)
{
    states[state_count++] = (struct state){digest(fs), live.event_count, was_synced};
}

/* Each is one change, so that a commit for lack of room also falls between two states. */
static void step(struct efs *fs, uint64_t directory)
{
    char name[] = {'a' + below(6), 0}, other[] = {'a' + below(6), 0}, bytes[EFS_BLOCK];
    uint64_t here = below(2) ? EFS_ROOT : directory, there = below(2) ? EFS_ROOT : directory;
    int64_t inode = lookup(fs, here, name), offset = below(below(4) ? 8 : 80) * EFS_BLOCK;
    unsigned choice = below(20), within = below(2) ? 0 : below(EFS_BLOCK);
    fill(bytes, sizeof bytes, seed);
    if (inode < 0)
        make(fs, here, name, below(8) ? S_IFREG | 0644 : S_IFLNK);
    else if (choice < 13)
        efs_write(fs, inode, bytes, EFS_BLOCK - within, offset + within);
    else if (choice < 15)
        resize(fs, inode, offset + within);
    else if (choice < 17)
        efs_rename(fs, here, name, there, other, below(3));
    else if (choice == 17)
        efs_link(fs, inode, there, other, false, NULL);
    else if (choice == 18 || !efs_hold(fs, inode)) /* and never released */
        efs_remove(fs, here, name, false);
}

/* Enough, between two commits, that pages are written out for lack of cache. */
static void churn(struct efs *fs, uint64_t directory)
{
    static char bytes[100 * EFS_BLOCK];
    struct stat status;
    if (efs_make(fs, directory, "scratch", &(struct efs_new){.mode = S_IFREG}, true, &status))
        return;
    note_state(fs, false);
    efs_remove(fs, directory, "scratch", false);
    note_state(fs, false);
    efs_write(fs, status.st_ino, bytes, sizeof bytes, 0);
    efs_release(fs, status.st_ino, 1);
}

static void record_run(int steps)
{
    live.uses_anchor = true;
    struct efs *fs = create(&live, MIB);
    uint64_t directory = make(fs, EFS_ROOT, "directory", S_IFDIR | 0755);
    OK(efs_close(fs));
    disk_copy(&durable, &live);
    live.logs = true;
    fs = reopen(&live);
    note_state(fs, true);
    for (int i = 1; i <= steps; i++) {
        if (i % 150)
            step(fs, directory);
        else
            churn(fs, directory);
        note_state(fs, false);
        if (!below(6)) {
            OK(efs_sync(fs));
            note_state(fs, true);
        } else if (!below(12)) { /* a kill: the host has its writes, but has not synced them */
            live.dies_in = 1 + below(8);
            efs_close(fs);
            live.dies_in = live.dead = 0;
            fs = reopen(&live);
            note_state(fs, true);
        }
    }
    check_and_close(fs);
}

static void apply(struct disk *disk, const struct event *event, bool torn)
{
    if (event->kind == GREW)
        disk_resize(disk, MAX(disk->size, event->offset));
    if (event->kind != WROTE)
        return;
    if (disk->size < event->offset + EFS_BLOCK)
        disk_resize(disk, event->offset + EFS_BLOCK);
    unsigned piece = below(2) ? 512 : 64; /* some disks tear even a sector */
    for (unsigned at = 0; at < EFS_BLOCK; at += piece)
        if (!torn || below(2))
            memcpy(disk->bytes + event->offset + at, event->bytes + at, piece);
}

/* Of the events since the last sync, any are lost, any are torn, and they land in any order. */
static void cut_power(size_t synced, size_t point)
{
    size_t order[point - synced + 1], count = point - synced;
    unsigned loss = below(4), tearing = below(3);
    disk_copy(&crashed, &durable);
    for (size_t i = 0; i < count; i++) {
        size_t j = below(i + 1);
        order[i] = i == j ? 0 : order[j];
        order[j] = synced + i;
    }
    for (size_t i = 0; i < count; i++)
        if (below(4) >= loss)
            apply(&crashed, &live.events[order[i]], below(4) < tearing);
}

/* The files are as after some step from the last sync to the one that was running. */
static void check_recovery(size_t point)
{
    size_t first = 0, last = 0;
    for (; last + 1 < state_count && states[last].events <= point; last++)
        first = states[last].was_synced ? last : first;
    struct efs *fs = reopen(&crashed);
    uint64_t found = digest(fs);
    while (first <= last && states[first].digest != found)
        first++;
    TRUE(first <= last);
    TRUE(!crashed.messages || strstr(crashed.said, "a copy of the header"));
    if (point % 8 == 0)
        OK(efs_change(fs, EFS_ROOT, &(struct efs_change){.what = EFS_MODE}, NULL));
    check_and_close(fs);
}

/* Chance would seldom tear both copies of the header, so this looks for the opportunity. */
static void check_headers_take_turns(void)
{
    unsigned unsynced = 0;
    for (const struct event *event = live.events; event < live.events + live.event_count; event++) {
        if (event->kind == WROTE && event->offset < 2 * EFS_BLOCK)
            unsynced |= 1 << event->offset / EFS_BLOCK;
        unsynced = event->kind == SYNCED ? 0 : unsynced;
        TRUE(unsynced != 3);
    }
}

SCENARIO(a_power_cut_at_any_write_keeps_what_was_synced)
{
    record_run(450);
    TRUE(live.event_count > 1200);
    check_headers_take_turns();
    for (size_t point = 0, synced = 0; point < live.event_count; point++) {
        const struct event *event = &live.events[point];
        snprintf(situation, sizeof situation, "point %zu, last synced at %zu", point, synced);
        cut_power(synced, point);
        check_recovery(point);
        if (event->kind == ANCHORED)
            memcpy(durable.anchor, event->bytes, EFS_ANCHOR_SIZE);
        for (; event->kind == SYNCED && synced <= point; synced++)
            apply(&durable, &live.events[synced], false);
    }
}

SCENARIO(a_power_cut_in_a_change_of_key_leaves_a_key_that_opens)
{
    live.uses_anchor = true;
    struct efs *fs = create(&live, 0);
    put(fs, EFS_ROOT, "file", 9000, 1);
    OK(efs_close(fs));
    disk_copy(&durable, &live);
    live.logs = true;
    fs = reopen(&live);
    uint64_t files = digest(fs);
    OK(efs_change_key(fs, &other_key));

    for (size_t point = 0, synced = 0; point <= live.event_count; point++) {
        for (int i = 0; i < 20; i++) {
            struct efs *opened;
            cut_power(synced, point);
            const struct efs_key *keys[] = {&key, &other_key}, *opener = keys[i % 2];
            int error = try_open(&opened, &crashed, opener, false);
            if (error) {
                EQUAL(error, -EKEYREJECTED);
                OK(try_open(&opened, &crashed, opener = keys[!(i % 2)], false));
            }
            TRUE(point < live.event_count || opener == &other_key);
            EQUAL(digest(opened), files);
            check_and_close(opened);
        }
        const struct event *event = &live.events[MIN(point, live.event_count - 1)];
        if (event->kind == ANCHORED)
            memcpy(durable.anchor, event->bytes, EFS_ANCHOR_SIZE);
        for (; event->kind == SYNCED && synced <= point; synced++)
            apply(&durable, &live.events[synced], false);
    }
    OK(efs_close(fs));
}

SCENARIO(unlinked_files_are_reclaimed_after_a_crash)
{
    struct efs *fs = create(&live, 0);
    uint64_t empty = blocks_used(fs), inode = put(fs, EFS_ROOT, "file", MIB, 1);
    uint64_t directory = make(fs, EFS_ROOT, "directory", S_IFDIR | 0755);
    OK(efs_hold(fs, inode) | efs_hold(fs, inode) | efs_hold(fs, directory));
    OK(efs_remove(fs, EFS_ROOT, "file", false) | efs_remove(fs, EFS_ROOT, "directory", true));
    efs_release(fs, inode, 1);
    OK(efs_check(fs, NULL, NULL));
    TRUE(holds(fs, inode, MIB, 1));
    EQUAL(efs_link(fs, inode, EFS_ROOT, "again", false, NULL), -ENOENT);
    disk_copy(&crashed, &live);

    efs_release(fs, inode, 1);
    EQUAL(efs_hold(fs, inode), -ENOENT);
    EQUAL(blocks_used(fs), empty);
    check_and_close(fs);

    fs = reopen(&crashed);
    EQUAL(efs_hold(fs, directory), -ENOENT);
    EQUAL(blocks_used(fs), empty);
    check_and_close(fs);
}

static void write_the_same(struct disk *disk)
{
    struct efs *fs = reopen(disk);
    put(fs, EFS_ROOT, "file", 40 * EFS_BLOCK, 2);
    OK(efs_close(fs));
}

/* The same change to the same image, here and in a copy of the process. `main` checks too. */
SCENARIO(no_key_or_nonce_returns_after_a_rollback)
{
    int channel[2], status;
    OK(efs_close(create(&durable, 0)) | pipe(channel));
    disk_copy(&live, &durable);
    write_the_same(&live);
    for (int i = 0; i < 50; i++) {
        disk_copy(&crashed, &durable);
        write_the_same(&crashed);
    }
    TRUE(sealings() > 1000);

    disk_copy(&live, &durable);
    bool is_child = fork() == 0;
    write_the_same(&live);
    if (is_child)
        _exit(write(channel[1], live.bytes, live.size) != (long)live.size);
    EQUAL(fread(crashed.bytes, 1, live.size, fdopen(channel[0], "r")), live.size);
    TRUE(wait(&status) > 0 && status == 0);

    static const uint8_t unwritten[EFS_BLOCK];
    size_t compared = 0;
    for (size_t at = 0; at < live.size; at += EFS_BLOCK) {
        if (!memcmp(live.bytes + at, at < durable.size ? durable.bytes + at : unwritten, EFS_BLOCK))
            continue;
        for (size_t part = 48; part < 352; part += 16)
            TRUE(memcmp(live.bytes + at + part, crashed.bytes + at + part, 16));
        compared++;
    }
    TRUE(compared > 20);
}

SCENARIO(a_failed_sync_is_never_forgotten)
{
    struct efs *fs = create(&live, 0);
    uint64_t inode = put(fs, EFS_ROOT, "file", 9000, 1);
    OK(efs_sync(fs));
    put(fs, EFS_ROOT, "file", 9000, 2);
    live.sync_error = -EIO;
    EQUAL(efs_sync(fs), -EIO);
    live.sync_error = 0;
    EQUAL(efs_sync(fs), -EIO);
    EQUAL(lookup(fs, EFS_ROOT, "file"), -EIO);
    EQUAL(efs_close(fs), -EIO);
    fs = reopen(&live);
    TRUE(holds(fs, inode, 9000, 1));
    check_and_close(fs);
}
