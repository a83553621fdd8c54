/*
 * An encrypted file system in one image, which the host may read, change or replay at will.
 * docs/image-format.md describes the bytes. It needs libsodium and SQLite.
 *
 * Any thread may call any function. Failures are negative errnos, as Linux gives them. Damage is
 * -EIO and a message. Permissions are the caller's to check, and so is keeping a second user off
 * the image. Nothing lasts until a commit, which takes in all calls that have returned.
 */
#ifndef EFS_EFS_H
#define EFS_EFS_H

#include <limits.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

struct efs;

enum { EFS_BLOCK = 4096, EFS_KEY_SIZE = 32, EFS_ANCHOR_SIZE = 40, EFS_ROOT = 1 };

#define EFS_MIN_CACHE (UINT64_C(1) << 20)
#define EFS_DEFAULT_CACHE (UINT64_C(64) << 20)
#define EFS_MIN_LIMIT (UINT64_C(1) << 20)
#define EFS_DEFAULT_LIMIT (UINT64_C(64) << 30)
#define EFS_MAX_LIMIT (UINT64_C(1) << 44)
#define EFS_MAX_FILE ((INT64_C(1) << 44) - EFS_BLOCK)

/* ---- The image ------------------------------------------------------------------------------- */

/* All that the library asks of the host. None may call it back. Two threads may be in them. */
struct efs_host {
    void *context;

    /* Offsets and sizes are multiples of EFS_BLOCK. `read` is short only at the image's end. */
    long (*read)(void *context, void *bytes, size_t size, uint64_t offset);
    int (*write)(void *context, const void *bytes, size_t size, uint64_t offset); /* all of it */
    int (*sync)(void *context); /* as fdatasync */
    int64_t (*size)(void *context);

    /* As posix_fallocate: writes to this range will not lack space. It never shrinks the image. */
    int (*reserve)(void *context, uint64_t offset, uint64_t size);

    struct timespec (*now)(void *context);

    /* One sentence, with no newline. Only those of efs_check hold names of files, unescaped. */
    void (*say)(void *context, const char *message);

    /*
     * Both or neither: a place that the host cannot roll back. `load_anchor` gives -ENOENT if
     * nothing was stored yet. `store_anchor` follows each commit, and is atomic and durable.
     */
    int (*load_anchor)(void *context, uint8_t anchor[EFS_ANCHOR_SIZE]);
    int (*store_anchor)(void *context, const uint8_t anchor[EFS_ANCHOR_SIZE]);
};

struct efs_key {
    const void *bytes; /* EFS_KEY_SIZE random ones, or a passphrase. They are not kept. */
    size_t size;
    bool is_passphrase;
    uint32_t passes, kibibytes; /* Argon2id's costs for a new passphrase; 0 for 3 and 256 MiB */
};

struct efs_options {
    uint64_t cache; /* bytes of memory, or 0 for the default */
    bool read_only; /* then only `read`, `size`, `say` and `load_anchor` are called */

    /*
     * An image that has had an anchor is not opened for writing without it. This takes the image
     * as it is: the host's anchor is overwritten, or if the host has none, the image needs none.
     */
    bool reset_anchor;

    /* For efs_create. */
    uint64_t limit;       /* bytes that the image may grow to, or 0 for the default */
    unsigned user, group; /* of the root, whose mode is 0755 */
};

/*
 * Both say why they fail. efs_create wants an empty image, and overwrites the anchor.
 *
 *     -EKEYREJECTED     a wrong key           -ESTALE  not what the anchor names, or no anchor
 *     -EMEDIUMTYPE      not an image          -EIO     damaged or cut
 *     -EPROTONOSUPPORT  a newer format
 */
int efs_create(struct efs **fs, const struct efs_host *host, const struct efs_key *key,
               const struct efs_options *options);
int efs_open(struct efs **fs, const struct efs_host *host, const struct efs_key *key,
             const struct efs_options *options);

/* Commits and frees, even on failure. No other call may be running. What is held is released. */
int efs_close(struct efs *fs);

/* Commits: this is fsync for every file. With nothing to commit it does not call the host. */
int efs_sync(struct efs *fs);

/* Each commits. */
int efs_change_key(struct efs *fs, const struct efs_key *key);
int efs_change_limit(struct efs *fs, uint64_t limit); /* -EINVAL below the image's present size */

/*
 * Commits, then reads every block in use from the host and checks that all fits together. It says
 * each fault, and gives -EIO if there was one. `progress` counts bytes, and may be NULL.
 */
int efs_check(struct efs *fs, void (*progress)(void *context, uint64_t done, uint64_t total),
              void *context);

/* The size is the limit's. */
int efs_statvfs(struct efs *fs, struct statvfs *status);

/* ---- Inodes. Numbers are never used again, and one that is gone gives -ENOENT. --------------- */

/*
 * An inode that is held outlives its last name. Holding takes about 300 bytes beside the cache.
 * Releasing the last hold of an inode with no name frees it, as does opening after a crash.
 */
int efs_hold(struct efs *fs, uint64_t inode);
void efs_release(struct efs *fs, uint64_t inode, uint64_t count);

/* st_dev is 0. Reading does not change st_atim. */
int efs_stat(struct efs *fs, uint64_t inode, struct stat *status);

enum { EFS_MODE = 1, EFS_USER = 2, EFS_GROUP = 4, EFS_SIZE = 8, EFS_TIMES = 16 };
struct efs_change {
    unsigned what;
    unsigned mode, user, group;
    int64_t size;             /* sets st_mtim too, unless EFS_TIMES gives one */
    struct timespec times[2]; /* as utimensat takes them, with UTIME_NOW and UTIME_OMIT */
};

/* Here and below, a `status` that is a result may be NULL. */
int efs_change(struct efs *fs, uint64_t inode, const struct efs_change *change,
               struct stat *status);

/* ---- Names ----------------------------------------------------------------------------------- */

/* It takes "." and ".." too. The root is its own parent. */
int efs_lookup(struct efs *fs, uint64_t directory, const char *name, bool hold,
               struct stat *status);

struct efs_new {
    unsigned mode; /* with the type: a regular file, directory, symbolic link, FIFO or socket */
    unsigned user, group;
    const char *target; /* of a symbolic link */
};
int efs_make(struct efs *fs, uint64_t directory, const char *name, const struct efs_new *what,
             bool hold, struct stat *status);
int efs_link(struct efs *fs, uint64_t inode, uint64_t directory, const char *name, bool hold,
             struct stat *status);
int efs_remove(struct efs *fs, uint64_t directory, const char *name, bool is_directory);

/* `flags` is 0, RENAME_NOREPLACE or RENAME_EXCHANGE. */
int efs_rename(struct efs *fs, uint64_t from_directory, const char *from, uint64_t to_directory,
               const char *to, unsigned flags);

/* As readlink: it adds no zero byte. */
long efs_readlink(struct efs *fs, uint64_t inode, char *target, size_t size);

/* A directory's path: "" or "/a/b". -ESTALE if it was removed. */
int efs_locate(struct efs *fs, uint64_t directory, char path[PATH_MAX]);

struct efs_entry {
    const char *name;
    uint64_t inode;
    unsigned type; /* the S_IFMT bits */
    int64_t next;  /* the position after it, which stays good whatever else changes */
};

/*
 * Gives `take` the entries from `position` on, until it returns false. Position 0 starts with "."
 * and "..". `take` may not call the library.
 */
int efs_list(struct efs *fs, uint64_t directory, int64_t position,
             bool (*take)(void *context, const struct efs_entry *entry), void *context);

/* ---- Contents -------------------------------------------------------------------------------- */

long efs_read(struct efs *fs, uint64_t inode, void *bytes, size_t size, int64_t offset);
long efs_write(struct efs *fs, uint64_t inode, const void *bytes, size_t size, int64_t offset);

/*
 * The same for memory that may fault. `copy` moves the next `size` bytes, at most a block, out of
 * or into `bytes`. It gives 0 or an error, which ends the call, and may not call the library.
 */
struct efs_io {
    int (*copy)(void *context, void *bytes, size_t size);
    void *context;
    size_t size;
    int64_t offset; /* the call leaves it after the last byte */
    bool append;    /* a write starts at the file's end instead */
};
long efs_read_io(struct efs *fs, uint64_t inode, struct efs_io *io);
long efs_write_io(struct efs *fs, uint64_t inode, struct efs_io *io);

/* As fallocate, with FALLOC_FL_KEEP_SIZE, _PUNCH_HOLE and _ZERO_RANGE. */
int efs_allocate(struct efs *fs, uint64_t inode, int mode, int64_t offset, int64_t size);

/* As lseek with SEEK_DATA or SEEK_HOLE. */
int64_t efs_seek(struct efs *fs, uint64_t inode, int64_t offset, int whence);

#endif
