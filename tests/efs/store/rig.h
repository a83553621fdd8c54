/* A host in memory that can fail and keeps a log, and what the scenarios share. */
#ifndef RIG_H
#define RIG_H

#include "efs/efs.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

enum { KIB = 1 << 10, MIB = 1 << 20 };

#define SCENARIO(name)                                                                             \
    static void name(void);                                                                        \
    __attribute__((constructor)) static void add_##name(void)                                      \
    {                                                                                              \
        add_scenario(#name, name);                                                                 \
    }                                                                                              \
    static void name(void)
#define TOOL SCENARIO /* one that a test runs by name */
void add_scenario(const char *name, void (*run)(void));

/* A failure prints `situation`, and the last message of the library. */
extern char situation[200];
void expect(long long got, long long wanted, const char *text, const char *file, int line);
#define EQUAL(got, wanted) expect(got, wanted, #got, __FILE__, __LINE__)
#define OK(call) EQUAL(call, 0)
#define TRUE(condition) expect(!!(condition), 1, #condition, __FILE__, __LINE__)

extern unsigned seed;
unsigned below(unsigned bound);
void fill(void *bytes, size_t size, unsigned pattern);

struct event {
    enum { WROTE, SYNCED, GREW, ANCHORED } kind;
    uint64_t offset; /* or the new size */
    uint8_t bytes[EFS_BLOCK];
};

struct disk {
    uint8_t *bytes;
    uint64_t size;
    uint8_t anchor[EFS_ANCHOR_SIZE];
    bool uses_anchor, has_anchor;

    uint64_t capacity;  /* if not 0, `reserve` fails beyond it */
    long dies_in;       /* if not 0, that call that changes anything fails, and all after it */
    bool dead;
    int read_error, write_error, sync_error, anchor_error;
    void (*on_sync)(void);

    bool logs;
    struct event *events;
    size_t event_count;
    uint8_t *was_read; /* if not NULL, a flag for each block */
    _Atomic uint64_t blocks_read, syncs, messages;
    char said[4096]; /* the first messages since `forget_messages` */
};

void disk_resize(struct disk *disk, uint64_t size);
void disk_copy(struct disk *to, const struct disk *from); /* the image and the anchor */
void disk_free(struct disk *disk);
void forget_messages(struct disk *disk);
struct efs_host host_of(struct disk *disk);

extern const struct efs_key key, other_key;

/* With the smallest cache. */
struct efs *create(struct disk *disk, uint64_t limit);
int try_open(struct efs **fs, struct disk *disk, const struct efs_key *key, bool read_only);
struct efs *reopen(struct disk *disk);
void check_and_close(struct efs *fs);

/* Each gives an inode, or an error. */
int64_t make(struct efs *fs, uint64_t directory, const char *name, unsigned mode);
int64_t lookup(struct efs *fs, uint64_t directory, const char *name);

/* A file of `fill`'s bytes. */
uint64_t put(struct efs *fs, uint64_t directory, const char *name, size_t size, unsigned pattern);
bool holds(struct efs *fs, uint64_t inode, size_t size, unsigned pattern);

int resize(struct efs *fs, uint64_t inode, int64_t size);
uint64_t blocks_used(struct efs *fs);

/* All that can be read from the root: a hash for each name, inode and page. */
struct facts {
    uint64_t hashes[4096], sum;
    size_t count, failures; /* each was -EIO */
};
void gather(struct efs *fs, struct facts *facts);
uint64_t digest(struct efs *fs); /* of an image with no damage */

/* How many times anything was sealed. `main` checks that no key and nonce came twice. */
size_t sealings(void);

#endif
