/* The one image that a command works on, and all that efs/ asks of the host. */
#include "fs-tool/tool.h"
#include "keys/anchor.h"

#include <errno.h>
#include <fcntl.h>
#include <sodium.h>
#include <string.h>
#include <sys/file.h>
#include <time.h>
#include <unistd.h>

static struct {
    const char *path;
    int file;
    struct key secret;
    struct efs_key key;
    _Atomic bool has_said;
} image;

#define CONTEXT void *context __attribute__((unused))

static long host_read(CONTEXT, void *bytes, size_t size, uint64_t offset)
{
    size_t done = 0;
    for (long got = 1; done < size && got; done += (size_t)got)
        if ((got = pread(image.file, (char *)bytes + done, size - done, (off_t)(offset + done))) < 0)
            return -errno;
    return (long)done;
}

static int host_write(CONTEXT, const void *bytes, size_t size, uint64_t offset)
{
    for (long done = 0, put; (size_t)done < size; done += put)
        if ((put = pwrite(image.file, (char *)bytes + done, size - (size_t)done, (off_t)offset + done)) <= 0)
            return put ? -errno : -EIO;
    return 0;
}

static int host_sync(CONTEXT)
{
    return fdatasync(image.file) ? -errno : 0;
}

static int64_t host_size(CONTEXT)
{
    struct stat status;
    return fstat(image.file, &status) ? -errno : status.st_size;
}

static int host_reserve(CONTEXT, uint64_t offset, uint64_t size)
{
    return -posix_fallocate(image.file, (off_t)offset, (off_t)size);
}

static struct timespec host_now(CONTEXT)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME_COARSE, &now);
    return now;
}

static void host_say(CONTEXT, const char *message)
{
    say("%s: %s", image.path, message);
    image.has_said = true;
}

/* The result points into `key`. */
static struct efs_key load_key(struct key *key, const char *source, enum purpose purpose)
{
    occlum_error error = {0};
    if (key_load(key, source, purpose, &error))
        die("%s", error.message);
    return (struct efs_key){.bytes = key->bytes, .size = key->size, .is_passphrase = key->is_passphrase};
}

typedef int opener(struct efs **, const struct efs_host *, const struct efs_key *,
                   const struct efs_options *);

static struct efs *start(opener *open_or_create, enum use use, char *anchor)
{
    struct efs *fs;
    const struct efs_host host = {
        .context = anchor,
        .read = host_read,
        .write = host_write,
        .sync = host_sync,
        .size = host_size,
        .reserve = host_reserve,
        .now = host_now,
        .say = host_say,
        .load_anchor = anchor ? anchor_load : NULL,
        .store_anchor = anchor ? anchor_store : NULL,
    };
    const struct efs_options options = {.cache = given.cache,
                                        .read_only = use == TO_READ,
                                        .reset_anchor = use == TO_RESET_ANCHOR,
                                        .limit = given.limit,
                                        .user = given.user,
                                        .group = given.group};
    int error = open_or_create(&fs, &host, &image.key, &options);
    if (error && image.has_said)
        give_up();
    must_efs(error, image.path);
    return fs;
}

/* The commands of an anchor, and fusermount, do not get the keys. */
static void forget_variables(void)
{
    forget_variable(key_variable(given.key));
    forget_variable(given.new_key ? key_variable(given.new_key) : NULL);
    forget_variable(PASSPHRASE);
    forget_variable(NEW_PASSPHRASE);
}

/* Something else at the anchor's place, such as a key, is never overwritten. */
static bool anchor_exists(void)
{
    uint8_t anchor[EFS_ANCHOR_SIZE];
    int error = given.anchor ? anchor_load(given.anchor, anchor) : -ENOENT;
    if (error && error != -ENOENT)
        give_up();
    return !error;
}

static void open_file(const char *path, enum use use)
{
    struct stat status;
    int flags = (use == TO_READ ? O_RDONLY : O_RDWR) | O_CLOEXEC | O_NOCTTY | O_NONBLOCK;
    image.path = path;
    must(stat(path, &status), path);
    if (!S_ISREG(status.st_mode))
        die("%s: an image must be a regular file", path);
    image.file = (int)must(open(path, flags), path);
    if (flock(image.file, (use == TO_READ ? LOCK_SH : LOCK_EX) | LOCK_NB))
        die("%s: %s", path,
            errno == EAGAIN ? "the image is in use by a loader or by another occlum-fs" : strerror(errno));
}

struct efs *image_open(const char *path, enum use use)
{
    open_file(path, use);
    image.key = load_key(&image.secret, given.key, TO_OPEN);
    forget_variables();
    if (use == TO_RESET_ANCHOR)
        anchor_exists();
    struct efs *fs = start(efs_open, use, given.anchor);
    sodium_memzero(&image.secret, sizeof image.secret);
    return fs;
}

void image_close(struct efs *fs)
{
    progress_end();
    must_efs(efs_close(fs), image.path);
}

void image_change_key(const char *path)
{
    struct key secret;
    open_file(path, TO_WRITE);
    image.key = load_key(&image.secret, given.key, TO_OPEN);
    const struct efs_key key = load_key(&secret, given.new_key, TO_REPLACE);
    forget_variables();
    if (key.size == image.key.size && !sodium_memcmp(key.bytes, image.key.bytes, key.size))
        die("the new key is the same as the old one%s", key.is_passphrase ? ": set " NEW_PASSPHRASE : "");
    struct efs *fs = start(efs_open, TO_WRITE, given.anchor);
    must_efs(efs_change_key(fs, &key), path);
    sodium_memzero(&image.secret, sizeof image.secret);
    sodium_memzero(&secret, sizeof secret);
    image_close(fs);
}

struct efs *image_begin(const char *path)
{
    refuse_existing(image.path = path);
    image.key = load_key(&image.secret, given.key, TO_CREATE);
    forget_variables();
    if (anchor_exists())
        die("the anchor is in use already: each image needs its own");
    image.file = output_begin(path);
    return start(efs_create, TO_WRITE, NULL);
}

void image_finish(struct efs *fs)
{
    image_close(fs);
    progress(0, 0);
    if (given.anchor)
        image_close(start(efs_open, TO_RESET_ANCHOR, given.anchor));
    sodium_memzero(&image.secret, sizeof image.secret);
    output_finish(image.file, image.path);
}
