/* occlum-fs mount. The kernel checks permissions and keeps locks, and its lookups are efs's holds. */
#define FUSE_USE_VERSION 31
#include "fs-tool/tool.h"
#include "keys/reach.h"

#include <errno.h>
#include <fuse_lowlevel.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#pragma GCC diagnostic ignored "-Wunused-parameter" /* libfuse dictates them */

/* Nothing else changes the image while it is mounted, so what the kernel caches stays true. */
enum { FOR_EVER = 86400, COMMIT_SECONDS = 5 };

static struct efs *fs;

static void reply(fuse_req_t request, long error)
{
    fuse_reply_err(request, (int)-error);
}

static struct fuse_entry_param entry_of(const struct stat *status)
{
    return (struct fuse_entry_param){
        .ino = status->st_ino, .attr = *status, .attr_timeout = FOR_EVER, .entry_timeout = FOR_EVER};
}

/* The inode is held. With `file`, it has been created and is opened too. */
static void reply_entry(fuse_req_t request, int error, const struct stat *status,
                        const struct fuse_file_info *file)
{
    if (error) {
        reply(request, error);
        return;
    }
    const struct fuse_entry_param entry = entry_of(status);
    if (file ? fuse_reply_create(request, &entry, file) : fuse_reply_entry(request, &entry))
        efs_release(fs, status->st_ino, 1);
}

static void reply_status(fuse_req_t request, int error, const struct stat *status)
{
    if (error)
        reply(request, error);
    else
        fuse_reply_attr(request, status, FOR_EVER);
}

static void on_init(void *context, struct fuse_conn_info *connection)
{
    connection->want &= ~(unsigned)(FUSE_CAP_ATOMIC_O_TRUNC | FUSE_CAP_HANDLE_KILLPRIV);
}

/* ---- Names ----------------------------------------------------------------------------------- */

static void on_lookup(fuse_req_t request, fuse_ino_t parent, const char *name)
{
    struct stat status;
    reply_entry(request, efs_lookup(fs, parent, name, true, &status), &status, NULL);
}

static void on_forget(fuse_req_t request, fuse_ino_t inode, uint64_t count)
{
    if (inode != EFS_ROOT)
        efs_release(fs, inode, count);
    fuse_reply_none(request);
}

static void make(fuse_req_t request, fuse_ino_t parent, const char *name, unsigned mode,
                 const char *target, const struct fuse_file_info *file)
{
    struct stat status;
    const struct efs_new what = {mode & (S_IFMT | 01777), fuse_req_ctx(request)->uid,
                                 fuse_req_ctx(request)->gid, target};
    int error = S_ISCHR(mode) || S_ISBLK(mode) ? -EPERM : efs_make(fs, parent, name, &what, true, &status);
    reply_entry(request, error, &status, file);
}

static void on_mknod(fuse_req_t request, fuse_ino_t parent, const char *name, mode_t mode, dev_t device)
{
    make(request, parent, name, mode, NULL, NULL);
}

static void on_mkdir(fuse_req_t request, fuse_ino_t parent, const char *name, mode_t mode)
{
    make(request, parent, name, S_IFDIR | mode, NULL, NULL);
}

static void on_symlink(fuse_req_t request, const char *target, fuse_ino_t parent, const char *name)
{
    make(request, parent, name, S_IFLNK | 0777, target, NULL);
}

static void on_create(fuse_req_t request, fuse_ino_t parent, const char *name, mode_t mode,
                      struct fuse_file_info *file)
{
    file->keep_cache = true;
    make(request, parent, name, S_IFREG | mode, NULL, file);
}

static void on_link(fuse_req_t request, fuse_ino_t inode, fuse_ino_t parent, const char *name)
{
    struct stat status;
    reply_entry(request, efs_link(fs, inode, parent, name, true, &status), &status, NULL);
}

static void on_unlink(fuse_req_t request, fuse_ino_t parent, const char *name)
{
    reply(request, efs_remove(fs, parent, name, false));
}

static void on_rmdir(fuse_req_t request, fuse_ino_t parent, const char *name)
{
    reply(request, efs_remove(fs, parent, name, true));
}

static void on_rename(fuse_req_t request, fuse_ino_t parent, const char *name, fuse_ino_t to_parent,
                      const char *to_name, unsigned flags)
{
    bool known = !flags || flags == RENAME_NOREPLACE || flags == RENAME_EXCHANGE;
    reply(request, known ? efs_rename(fs, parent, name, to_parent, to_name, flags) : -EINVAL);
}

struct batch {
    fuse_req_t request;
    size_t size, used;
    char bytes[8 * EFS_BLOCK];
};

static bool take_entry(void *context, const struct efs_entry *entry)
{
    struct batch *batch = context;
    const struct stat status = {.st_ino = entry->inode, .st_mode = entry->type};
    size_t room = batch->size - batch->used;
    size_t size = fuse_add_direntry(batch->request, batch->bytes + batch->used, room, entry->name,
                                    &status, entry->next);
    batch->used += size <= room ? size : 0;
    return size <= room;
}

static void on_readdir(fuse_req_t request, fuse_ino_t inode, size_t size, off_t position,
                       struct fuse_file_info *file)
{
    struct batch batch = {.request = request, .size = size < sizeof batch.bytes ? size : sizeof batch.bytes};
    int error = efs_list(fs, inode, position, take_entry, &batch);
    if (error)
        reply(request, error);
    else
        fuse_reply_buf(request, batch.bytes, batch.used);
}

/* ---- Inodes ---------------------------------------------------------------------------------- */

static void on_getattr(fuse_req_t request, fuse_ino_t inode, struct fuse_file_info *file)
{
    struct stat status;
    reply_status(request, efs_stat(fs, inode, &status), &status);
}

static struct timespec time_of(struct timespec time, bool is_set, bool is_now)
{
    return is_set && !is_now ? time : (struct timespec){0, is_now ? UTIME_NOW : UTIME_OMIT};
}

static void on_setattr(fuse_req_t request, fuse_ino_t inode, struct stat *wanted, int set,
                       struct fuse_file_info *file)
{
    struct stat status;
    const struct efs_change change = {
        .what = (set & FUSE_SET_ATTR_MODE ? EFS_MODE : 0) | (set & FUSE_SET_ATTR_UID ? EFS_USER : 0) |
                (set & FUSE_SET_ATTR_GID ? EFS_GROUP : 0) | (set & FUSE_SET_ATTR_SIZE ? EFS_SIZE : 0) |
                (set & (FUSE_SET_ATTR_ATIME | FUSE_SET_ATTR_MTIME) ? EFS_TIMES : 0),
        .mode = wanted->st_mode & 01777,
        .user = wanted->st_uid,
        .group = wanted->st_gid,
        .size = wanted->st_size,
        .times = {time_of(wanted->st_atim, set & FUSE_SET_ATTR_ATIME, set & FUSE_SET_ATTR_ATIME_NOW),
                  time_of(wanted->st_mtim, set & FUSE_SET_ATTR_MTIME, set & FUSE_SET_ATTR_MTIME_NOW)},
    };
    reply_status(request, efs_change(fs, inode, &change, &status), &status);
}

static void on_readlink(fuse_req_t request, fuse_ino_t inode)
{
    char target[PATH_MAX + 1] = "";
    long length = efs_readlink(fs, inode, target, PATH_MAX);
    if (length < 0)
        reply(request, length);
    else
        fuse_reply_readlink(request, target);
}

static void on_statfs(fuse_req_t request, fuse_ino_t inode)
{
    struct statvfs space;
    int error = efs_statvfs(fs, &space);
    if (error)
        reply(request, error);
    else
        fuse_reply_statfs(request, &space);
}

/* ---- Contents -------------------------------------------------------------------------------- */

static void on_open(fuse_req_t request, fuse_ino_t inode, struct fuse_file_info *file)
{
    file->keep_cache = true;
    fuse_reply_open(request, file);
}

/* The kernel takes a short answer for the file's end, so damage must fail the whole request. */
static void on_read(fuse_req_t request, fuse_ino_t inode, size_t size, off_t offset,
                    struct fuse_file_info *file)
{
    char *bytes = malloc(size + 1);
    long done = 0, got = bytes ? 1 : -ENOMEM;
    while (got > 0 && (size_t)done < size)
        if ((got = efs_read(fs, inode, bytes + done, size - (size_t)done, offset + done)) > 0)
            done += got;
    if (got < 0)
        reply(request, got);
    else
        fuse_reply_buf(request, bytes, (size_t)done);
    free(bytes);
}

static void on_write(fuse_req_t request, fuse_ino_t inode, const char *bytes, size_t size,
                     off_t offset, struct fuse_file_info *file)
{
    long done = efs_write(fs, inode, bytes, size, offset);
    if (done < 0)
        reply(request, done);
    else
        fuse_reply_write(request, (size_t)done);
}

static void on_fallocate(fuse_req_t request, fuse_ino_t inode, int mode, off_t offset, off_t size,
                         struct fuse_file_info *file)
{
    reply(request, efs_allocate(fs, inode, mode, offset, size));
}

static void on_lseek(fuse_req_t request, fuse_ino_t inode, off_t offset, int whence,
                     struct fuse_file_info *file)
{
    if ((offset = efs_seek(fs, inode, offset, whence)) < 0)
        reply(request, offset);
    else
        fuse_reply_lseek(request, offset);
}

static void on_fsync(fuse_req_t request, fuse_ino_t inode, int only_data, struct fuse_file_info *file)
{
    reply(request, given.read_only ? 0 : efs_sync(fs));
}

static const struct fuse_lowlevel_ops operations = {
    .init = on_init,         .lookup = on_lookup,     .forget = on_forget,
    .mknod = on_mknod,       .mkdir = on_mkdir,       .symlink = on_symlink,
    .create = on_create,     .link = on_link,         .unlink = on_unlink,
    .rmdir = on_rmdir,       .rename = on_rename,     .readdir = on_readdir,
    .getattr = on_getattr,   .setattr = on_setattr,   .readlink = on_readlink,
    .statfs = on_statfs,     .open = on_open,         .read = on_read,
    .write = on_write,       .fallocate = on_fallocate, .lseek = on_lseek,
    .fsync = on_fsync,       .fsyncdir = on_fsync,
};

/* ---- The session ----------------------------------------------------------------------------- */

static void *commit_now_and_then(void *unmounted)
{
    for (struct timespec due; !clock_gettime(CLOCK_MONOTONIC, &due) && !given.read_only; efs_sync(fs)) {
        due.tv_sec += COMMIT_SECONDS;
        if (!sem_clockwait(unmounted, CLOCK_MONOTONIC, &due))
            break;
    }
    return NULL;
}

/* The signals must interrupt the loop's thread, and not the other. */
static int serve(struct fuse_session *session)
{
    pthread_t committer;
    sem_t unmounted;
    sigset_t all, before;
    sem_init(&unmounted, 0, 0);
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, &before);
    int error = -pthread_create(&committer, NULL, commit_now_and_then, &unmounted);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (error)
        return error;
    error = fuse_session_loop(session);
    sem_post(&unmounted);
    pthread_join(committer, NULL);
    return error < 0 ? error : 0;
}

static void log_as_text(enum fuse_log_level level, const char *format, va_list arguments)
{
    char text[2 * PATH_MAX];
    int length = vsnprintf(text, sizeof text, format, arguments);
    say("%.*s", length - 1, text);
}

void run_mount(void)
{
    static char place[PATH_MAX];
    struct stat status;
    const char *path = given.words[1];
    must(realpath(path, place) ? stat(place, &status) : -1, path);
    must_efs(S_ISDIR(status.st_mode) ? 0 : -ENOTDIR, path);
    const char *anchor = given.anchor ? key_file(given.anchor) : NULL;
    if (anchor && leads_through(anchor, place)) /* a commit would wait for its own mount */
        die("%s: the mount would hide the anchor %s: keep it elsewhere", path, anchor);
    fs = image_open(given.words[0], given.read_only ? TO_READ : TO_WRITE);

    char *words[] = {"occlum-fs", "-odefault_permissions,noatime,fsname=occlum-fs,subtype=occlum-fs",
                     given.read_only ? "-oro" : "-orw"};
    struct fuse_args arguments = FUSE_ARGS_INIT(3, words);
    fuse_set_log_func(log_as_text);
    struct fuse_session *session = fuse_session_new(&arguments, &operations, sizeof operations, NULL);
    if (!session || fuse_set_signal_handlers(session) || fuse_session_mount(session, place))
        die("%s: cannot mount: that takes /dev/fuse, and root or fusermount3", path);
    if (!given.quiet)
        say("mounted at %s, until Ctrl-C or fusermount3 -u", path);
    int error = serve(session);
    fuse_session_unmount(session);
    image_close(fs);
    fuse_remove_signal_handlers(session);
    fuse_session_destroy(session);
    fuse_opt_free_args(&arguments);
    must_efs(error, path);
}
