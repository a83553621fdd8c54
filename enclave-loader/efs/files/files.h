/*
 * The file system above the store. Each file's contents are a tree. Names and inodes are rows of an
 * SQLite database, whose pages are one more tree, so that a commit takes in both at once.
 */
#ifndef EFS_FILES_FILES_H
#define EFS_FILES_FILES_H

#include "efs/store/store.h"

#include <pthread.h>

/* An inode as it is stored. */
struct record {
    uint32_t mode, links, user, group;
    int64_t size;
    uint64_t parent; /* for a directory, which has one name: where that is */
    int64_t place;
    struct timespec accessed, modified, changed;
    struct root contents;
};
_Static_assert(sizeof(struct record) == 160, "it has no padding");

/* An inode in memory. */
struct node {
    uint64_t inode;
    struct record record; /* but for `contents`, which the tree has */
    struct tree tree;
    uint64_t holds;
    bool dirty; /* it differs from its row, or its tree has dirty pages */
    LIST_ENTRY(node) bucket;
    TAILQ_ENTRY(node) link;
    struct node_list *list;
};

TAILQ_HEAD(nodes, node);
LIST_HEAD(bucket, node);

struct node_list {
    struct nodes nodes;
    uint64_t count;
};

/* A name in a directory. */
struct name {
    uint64_t directory;
    int64_t place; /* its keyed hash, and its position in a listing */
    uint64_t inode;
    unsigned type;
    char text[NAME_MAX + 1];
};

struct efs {
    /* A call that changes anything takes both, in this order. A commit waits without the second. */
    pthread_mutex_t changing, mutex;

    struct store store;
    struct tree tables_tree;
    struct tables *tables;

    struct bucket *buckets;
    uint64_t node_limit; /* of those in both lists, and also the number of buckets */
    struct node_list idle, dirty;
    const struct node *busy; /* stays in memory while its writer waits for a commit */
};

/* ---- image.c --------------------------------------------------------------------------------- */

/* Every call begins with one of these, and ends with its pair even if that fails. */
int begin_reading(struct efs *fs);
long end_reading(struct efs *fs, long result);
int begin_changing(struct efs *fs);
long end_changing(struct efs *fs, long result);

/*
 * Comes before each change, so that all that has been accepted can always be committed. It makes
 * room for one change of names, or of one page. One that `adds` leaves room for one that does not.
 * It may commit, after which no node but `busy` need be where it was.
 */
int make_room(struct efs *fs, bool adds);

int commit(struct efs *fs);

/* ---- nodes.c --------------------------------------------------------------------------------- */

int nodes_init(struct efs *fs, uint64_t bytes);
void nodes_free(struct efs *fs);

/* A node lasts until the call ends, or makes room. */
int node_get(struct efs *fs, uint64_t inode, struct node **node);
int node_new(struct efs *fs, const struct efs_new *what, struct node **node);

/* Copies the record, but for its `contents`, and brings nothing into memory. */
int node_peek(struct efs *fs, uint64_t inode, struct record *record);

/* Comes before any change to a node. */
void node_dirty(struct efs *fs, struct node *node);

/* The same, and sets the time of change. If `modified`, that of modification too. */
void node_stamp(struct efs *fs, struct node *node, bool modified);

/* Takes one name from it. With its last it goes, or becomes an orphan. */
int node_unlink(struct efs *fs, struct node *node);

/* How a call hands a node to its caller. */
void node_give(struct efs *fs, struct node *node, bool hold, struct stat *status);

int nodes_write_back(struct efs *fs);
void nodes_trim(struct efs *fs);
int nodes_reclaim_orphans(struct efs *fs);

/* ---- names.c, contents.c --------------------------------------------------------------------- */

int64_t name_place(const struct efs *fs, const char *text);
int directory_path(struct efs *fs, uint64_t directory, char path[PATH_MAX]);

int contents_resize(struct efs *fs, struct node *node, int64_t size);

/* ---- tables.c. What is not there gives -ENOENT, and a write that fails stops the store. ------ */

int tables_open(struct efs *fs, bool create, uint64_t cache);
void tables_close(struct efs *fs);

/* Around many writes, to make them quicker. */
int tables_begin(struct efs *fs);
int tables_end(struct efs *fs);

int inodes_get(struct efs *fs, uint64_t inode, struct record *record);
int inodes_next(struct efs *fs, uint64_t *inode); /* the first above it */
int inodes_add(struct efs *fs, uint64_t inode, const struct record *record);
int inodes_set(struct efs *fs, uint64_t inode, const struct record *record);
int inodes_delete(struct efs *fs, uint64_t inode);

int orphans_next(struct efs *fs, uint64_t *inode);
int orphans_add(struct efs *fs, uint64_t inode);
int orphans_delete(struct efs *fs, uint64_t inode);

int names_get(struct efs *fs, uint64_t directory, int64_t place, struct name *name);
int names_search(struct efs *fs, uint64_t inode, struct name *name); /* reads the whole table */
int names_put(struct efs *fs, const struct name *name);
int names_delete(struct efs *fs, const struct name *name);

/* From `place` on, until `take` returns false. */
int names_each(struct efs *fs, uint64_t directory, int64_t place,
               bool (*take)(void *context, const struct name *name), void *context);

/* SQLite's own check. */
bool tables_are_sound(struct efs *fs);

/* ---- database.c ------------------------------------------------------------------------------ */

struct sqlite3_vfs;

/* Makes `vfs` one whose only file is the tables' tree. */
void database_vfs(struct sqlite3_vfs *vfs, const char *name, struct efs *fs);

#endif
