/*
 * An open file is a table of operations. Each kind embeds `struct file` as its first member and
 * keeps the rest to itself, so nothing else asks what kind a file is.
 */
#ifndef FILE_FILE_H
#define FILE_FILE_H

#include "base/quota.h"
#include "base/waiter.h"
#include "file/caller.h"

#include <errno.h>

struct file;
struct lock_request;
struct mount;
struct socket_ops;

/* A read or a write. Only the host's kernel or platform_copy may touch what the vectors name. */
struct io {
    struct waiter *waiter;
    struct iovec *vectors; /* which the operation may use up */
    int count;
    int64_t offset; /* or AT_POSITION */
};

static inline uint64_t io_size(const struct io *io)
{
    uint64_t size = 0;
    for (int i = 0; i < io->count; i++)
        size += io->vectors[i].iov_len;
    return size;
}

/* Linux sets this flag on x86-64, where libc defines it as 0. */
enum { LARGE_FILE = 0100000 };

/* For an argument that a table of operations dictates. */
#define UNUSED __attribute__((unused))

/* Whole pages of a file, as they are mapped. */
struct part {
    uint64_t offset, size;
    bool shared, writable;
};

/* Each returns a negative errno on failure. Any may be NULL. */
struct file_ops {
    const char *kind; /* what /proc shows for a file with no path and no type */

    /* The caller has checked the access mode, and gives an offset only if there is `seek`. */
    long (*read)(struct file *file, struct io *io);
    long (*write)(struct file *file, struct io *io);
    long (*seek)(struct file *file, int64_t offset, int whence);
    long (*list)(struct file *file, void *entries, unsigned size); /* as getdents64 */

    int (*stat)(struct file *file, struct stat *status);
    int (*statfs)(struct file *file, struct statfs *status);
    int (*sync)(struct file *file, bool only_data);
    int (*flush)(struct file *file, int64_t offset, int64_t size, unsigned flags); /* a range */
    int (*truncate)(struct file *file, int64_t size);
    int (*allocate)(struct file *file, const struct waiter *waiter, int mode, int64_t offset,
                    int64_t size);
    int (*advise)(struct file *file, int64_t offset, int64_t size, int advice);
    int (*change)(struct file *file, const struct caller *caller,
                  const struct change *change); /* only if it is changeable */
    int (*seals)(struct file *file, bool add, unsigned seals);
    int (*allow)(struct file *file, const uint8_t key[KEY_ID], const uint8_t added[KEY_ID]);
    int (*query)(struct file *file, unsigned request, void *answer); /* an ioctl that only reads */

    /* For flags that live somewhere besides file->flags. Only O_NONBLOCK and O_APPEND are set. */
    int (*get_flags)(struct file *file);
    int (*set_flag)(struct file *file, int flag, bool on);

    /*
     * A host handle that is ready just when the file is, and lasts as long. A kind that lives in
     * the runtime makes one when it is first asked, as a pipe does. Without this a file is always
     * ready and epoll refuses it, like a regular file.
     */
    int (*readiness)(struct file *file);

    /*
     * A host handle that holds a regular file's bytes, and lasts as long: what mmap maps, and
     * what spawn and sendfile read. A kind that lives in the runtime gives a file in memory.
     */
    int (*backing)(struct file *file, bool shared);

    /* Comes before each mapping, which then holds the file until it is unmapped. */
    int (*map)(struct file *file);
    bool maps_zeros; /* with no `backing`, a mapping of it is anonymous memory */

    /*
     * In place of those two, for a file whose bytes the host never has. For each mmap it gives a
     * loan, which is mapped and held instead. A loan has `backing` and the next two operations, of
     * which the first comes before a mapping grows or becomes writable, and the second is msync.
     */
    int (*lend)(struct file *file, const struct part *part, struct quota *quota, struct file **loan);
    int (*extend)(struct file *loan, const struct part *part);
    int (*write_back)(struct file *loan, const struct part *part, bool durably);

    /* The same regular file, with a position and flags of its own. The caller fills in the rest. */
    int (*open_again)(struct file *file, int flags, struct quota *quota, struct file **copy);

    /* The part of an `open` that sleeps, as for the other side of a FIFO. */
    int (*await_peer)(struct file *file, struct waiter *waiter);

    /* A quick way to write from a host handle. Without it, sendfile reads and writes. */
    long (*write_from)(struct file *file, struct waiter *waiter, int source, int64_t *offset,
                       size_t size);

    /* file/lock.c keeps the locks. The next three show them to programs outside, if any can see. */
    bool takes_locks;
    int (*reopen)(struct file *file, struct quota *quota, struct file **copy);
    int (*lock)(struct file *file, const struct waiter *waiter, const struct lock_request *request);
    int (*test_lock)(struct file *file, struct lock_request *request);

    const struct socket_ops *socket; /* net/socket.h */

    /* Releases what the kind holds. file_put frees the file itself. */
    void (*close)(struct file *file);
};

/* Calls an operation, or gives `absent`. */
#define FILE_OP(file, op, absent, ...)                                                             \
    ((file)->ops->op ? (file)->ops->op(file, __VA_ARGS__) : (absent))

/* The device and inode numbers. */
struct identity {
    uint64_t device, inode;
};

/* What an upper layer hangs on a file. It is dropped before the file is closed. */
struct attachment {
    void (*drop)(struct attachment *attachment);
};

struct file {
    const struct file_ops *ops;
    _Atomic int references;
    _Atomic int flags; /* as F_GETFL gives them */
    struct quota *quota;
    struct identity identity; /* set by every kind that has no `stat`; see file_identity */
    unsigned mode;            /* as in a stat, for a kind that has no `stat` */
    const struct access_list *access; /* who may use it, however they came by it; NULL for all */

    /* For a file that was opened by its path. */
    const struct mount *mount;
    bool changeable; /* the mount is not read-only */
    intptr_t node;   /* a directory, as the mount's operations take one */

    struct locks *_Atomic locks; /* if it has taken a lock in its own name */
    struct attachment *async;    /* these two are process/signals/async.c's */
    _Atomic bool is_async;

    struct mutex mutex; /* guards the rest */
    char *path;         /* where it was opened, or where a directory was last seen; or NULL */
    int watched_as;     /* file/epoll.c: 1 more than the first descriptor it was watched by */
    struct alias *aliases;
};

/* A further host handle for a file's readiness, which stands for one descriptor in an epoll. */
struct alias {
    struct alias *next;
    int fd, handle;
    struct quota *quota;
};

/* Returns `size` bytes that start with a file and are otherwise zero, or NULL for ENFILE. */
void *file_new(const struct file_ops *ops, size_t size, struct quota *quota, int flags);
void file_put(struct file *file);

static inline struct file *file_hold(struct file *file)
{
    file->references++;
    return file;
}

static inline bool file_readable(const struct file *file)
{
    return (file->flags & O_ACCMODE) == O_RDONLY || (file->flags & O_ACCMODE) == O_RDWR;
}

static inline bool file_writable(const struct file *file)
{
    return (file->flags & O_ACCMODE) == O_WRONLY || (file->flags & O_ACCMODE) == O_RDWR;
}

static inline bool file_allows(const struct file *file, const uint8_t key[KEY_ID])
{
    return !file->access || access_list_has(file->access, key);
}

long file_read(struct file *file, struct io *io);
long file_write(struct file *file, struct io *io);
int file_stat(struct file *file, struct stat *status);

/* Every user has the rights of the loader's on the host, so is shown as owning the same files. */
void file_show_owner(const struct user *user, struct stat *status);

/* A regular file may be opened without its numbers, and then this asks for them. */
struct identity file_identity(const struct file *file);

int file_statfs(struct file *file, struct statfs *status);
int file_get_flags(struct file *file);
int file_set_flag(struct file *file, int flag, bool on);

/* The `backing` operation, or -ENODEV. */
int file_backing(struct file *file, bool shared);

/* The same for mmap. The mapping must hold the file. */
int file_map(struct file *file, bool shared);

/* As sendfile. With no offset it reads at the source's position. */
long file_send(struct file *to, struct file *from, struct waiter *waiter, int64_t *offset,
               size_t size);

/* As copy_file_range, from `start` to `place`. It works between any two file systems. */
long file_copy(struct file *to, int64_t place, struct file *from, int64_t start, size_t size,
               struct waiter *waiter);

/* Numbers for something that the runtime makes up, which no other file has, here or on the host. */
struct identity identity_new(void);
uint64_t device_new(void); /* for a file system that numbers its own files */
void identity_stat(struct identity identity, unsigned mode, struct stat *status);

static inline struct identity identity_of(const struct stat *status)
{
    return (struct identity){status->st_dev, status->st_ino};
}

static inline bool identity_equal(struct identity a, struct identity b)
{
    return a.device == b.device && a.inode == b.inode;
}

#endif
