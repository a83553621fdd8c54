/* What the files of this folder share. A function named *_locked needs the store's mutex. */
#ifndef FS_MEMORY_NODE_H
#define FS_MEMORY_NODE_H

#include "fs/memory/content.h"
#include "fs/memory/memory.h"
#include "fs/watch/watch.h"

#include <sys/queue.h>

struct store {
    struct quota *quota;
    _Atomic long processes;
    struct node *roots[TREES];
    struct mutex mutex; /* guards `references`, and every node and name but for the contents */
    long references;    /* each node's, and one for all the processes */
};

/* An entry of a directory. */
struct name {
    const char *text; /* first, as the key of the directory's index */
    struct node *directory, *node;
    int64_t position;
    TAILQ_ENTRY(name) in_directory;
    LIST_ENTRY(name) of_node;
    char bytes[];
};

struct node {
    struct store *store;
    long references; /* each name's, each holder's, and each subdirectory's */
    struct stat status;
    struct access_list *access; /* or NULL */
    bool guards;                /* what is made in it gets an access list */
    long cost;
    LIST_HEAD(names, name) names;
    struct watches watches;

    struct content content; /* a regular file's */

    /* A directory's. One that is removed keeps its parent. */
    struct node *parent;
    void *index;
    TAILQ_HEAD(entries, name) entries; /* by position */
    struct name *last_listed;
    int64_t next_position;

    char target[]; /* a link's */
};

/* ---- node.c ---------------------------------------------------------------------------------- */

/* Returns it held, with no name yet, or NULL for ENOSPC. `directory` may be NULL. */
struct node *node_new_locked(struct store *store, const struct node *directory,
                             const struct caller *owner, unsigned mode, const char *target);
struct node *node_hold_locked(struct node *node);

/* Only the second may free the store, and so serves where no process keeps that. */
void node_put_locked(struct node *node);
void node_put(struct node *node);

void node_stat_locked(struct node *node, struct stat *status);

/* Whether the mode and the access list give these R_OK, W_OK and X_OK. */
bool node_allows(const struct node *node, const struct caller *caller, int wanted);

/* Whether its access list lets the caller change, move or remove it. A guarded root is nobody's. */
bool node_is_of(const struct node *node, const struct caller *caller);
int node_change_locked(struct node *node, const struct caller *caller, const struct change *change);

enum { ACCESSED = 1, MODIFIED = 2, CHANGED = 4 };
void node_touch_locked(struct node *node, int times);

/* Tells those who watch it or its directory. */
void node_notify_locked(struct node *node, uint32_t event);

struct name *name_find_locked(const struct node *directory, const char *text);

/* Makes an entry that names nothing yet, or gives NULL for ENOSPC. */
struct name *name_new_locked(struct node *directory, const char *text);

/* Makes the entry name another node, and keeps the counts of links. With NULL it is freed. */
void name_set_locked(struct name *name, struct node *node);

/* ---- open_node.c ----------------------------------------------------------------------------- */

/* Takes over the hold on the node, on failure too. The caller has checked the rights. */
int node_open(struct file **file, struct node *node, const uint8_t key[KEY_ID], int flags,
              struct quota *quota);

#endif
