/*
 * What the files of this folder share. A function named *_locked needs the volume's mutex. Never
 * take that while holding an inode's.
 */
#ifndef FS_ENCRYPTED_VOLUME_H
#define FS_ENCRYPTED_VOLUME_H

#include "efs/efs.h"
#include "fs/encrypted/encrypted.h"
#include "fs/watch/watch.h"

/* A mounted image. Its nodes, as the mount's operations take them, are inode numbers. */
struct volume {
    struct mount mount;
    struct efs *fs;

    /* Guards the next four, and makes one step of a check of rights and the change that follows. */
    struct mutex mutex;
    void *index; /* of the inodes, by number */
    LIST_HEAD(inodes, inode) inodes;
    _Atomic long watched; /* how many of them ever were */
    long next_sweep;

    _Atomic int lost; /* why bytes of a mapping could not be kept, once no mapping had them */

    /* The rest is volume.c's. */
    int handle;
    occlum_fs_image settings;
    struct log_source log;
    occlum_error *opening; /* where messages go until it is open */
    _Atomic bool has_committer;
    struct host_thread committer;
    struct mutex own_mutex; /* guards these three */
    struct condition stop;
    bool stopping;
    char last_said[256];
};

/* A file that is open or watched. It keeps its contents after its last name has gone. */
struct inode {
    uint64_t number; /* first, as the key of the index */
    struct volume *volume;
    struct quota *payer;

    /* Under the volume's mutex. */
    LIST_ENTRY(inode) of_volume;
    long references;
    bool is_directory;
    bool was_watched, is_watched; /* the latter is a reference, which goes with the last name */
    struct watches watches;
    uint64_t directory;      /* with `name`, how it was last opened; or 0 */
    char name[NAME_MAX + 1];
    struct inode *old_parent; /* held by a directory that was removed, for its ".." */

    /* Guards the contents against the mappings, and each open file's position. */
    struct mutex mutex;
    struct mirror *mirror; /* while it is mapped */
    _Atomic int lost;      /* as the volume's, until an fsync has reported it */
};

/* ---- volume.c -------------------------------------------------------------------------------- */

static inline struct volume *volume_of(const struct mount *mount)
{
    return (struct volume *)mount;
}

/* A program's call comes here before it changes anything, so that a commit follows in time. */
void volume_will_change(struct volume *volume);

int volume_stat(const struct volume *volume, uint64_t number, struct stat *status);
int volume_sync(const struct mount *mount);
void volume_unmount(struct mount *mount);
void volume_say(void *volume, const char *message);

/* ---- tree.c ---------------------------------------------------------------------------------- */

extern const struct mount_ops encrypted_ops;

/* Checks the rights. Gives the event that the watchers are to hear of, or an error. */
int volume_change_locked(struct volume *volume, const struct stat *status,
                         const struct caller *caller, const struct change *change);

/* ---- inode.c --------------------------------------------------------------------------------- */

struct inode *inode_find_locked(const struct volume *volume, uint64_t number);

/* Holds it. A new one is charged to the quota. */
int inode_get_locked(struct inode **inode, struct volume *volume, const struct stat *status,
                     struct quota *quota);

/* These take NULL too. */
struct inode *inode_hold_locked(struct inode *inode);
void inode_put_locked(struct inode *inode);

void inode_put(struct inode *inode);

int inode_watch_locked(struct volume *volume, struct watch_request *request);
void inodes_free(struct volume *volume);

/* Tells those who watch a file, or with a name, a directory. */
void volume_notify_locked(const struct volume *volume, uint64_t number, uint32_t event,
                          uint32_t cookie, const char *name);

/* These two tell those who watch it or its directory. */
void directory_notify_locked(const struct volume *volume, uint64_t number, uint32_t event);
void inode_notify(struct inode *inode, uint32_t event);

/* This name of the file has gone. The status is from before. */
void inode_unlinked_locked(struct volume *volume, const struct stat *status, uint64_t directory,
                           const char *name);

/* Gives it the name that events carry. The inode may be NULL. */
void inode_named_locked(struct inode *inode, uint64_t directory, const char *name);

/* ---- open_inode.c ---------------------------------------------------------------------------- */

/* Takes over the hold on the inode, on failure too. The caller has checked the rights. */
int inode_open(struct file **file, struct inode *inode, unsigned mode, int flags,
               struct quota *quota);

#endif
