#include "rig.h"

#include <pthread.h>
#include <sodium.h>

char situation[200];
unsigned seed = 1;
static _Thread_local char last_message[256];

void expect(long long got, long long wanted, const char *text, const char *file, int line)
{
    if (got == wanted)
        return;
    fprintf(stderr, "%s:%d: %s is %lld, not %lld\n%s\nlast message: %s\n", file, line, text, got,
            wanted, situation, last_message);
    _exit(1);
}

unsigned below(unsigned bound)
{
    return rand_r(&seed) % bound;
}

void fill(void *bytes, size_t size, unsigned pattern)
{
    uint8_t stream[randombytes_SEEDBYTES] = {0};
    memcpy(stream, &pattern, sizeof pattern);
    randombytes_buf_deterministic(bytes, size, stream);
}

/* ---- The host -------------------------------------------------------------------------------- */

void disk_resize(struct disk *disk, uint64_t size)
{
    if (!disk->bytes || size != disk->size)
        disk->bytes = realloc(disk->bytes, size + 1);
    if (size > disk->size)
        memset(disk->bytes + disk->size, 0, size - disk->size);
    disk->size = size;
}

void disk_copy(struct disk *to, const struct disk *from)
{
    disk_resize(to, from->size);
    memcpy(to->bytes, from->bytes, from->size);
    memcpy(to->anchor, from->anchor, sizeof to->anchor);
    to->uses_anchor = from->uses_anchor;
    to->has_anchor = from->has_anchor;
    forget_messages(to);
}

void disk_free(struct disk *disk)
{
    free(disk->bytes);
    free(disk->events);
    free(disk->was_read);
    *disk = (struct disk){0};
}

void forget_messages(struct disk *disk)
{
    disk->messages = 0;
    disk->said[0] = '\0';
}

static bool is_dead(struct disk *disk)
{
    if (disk->dies_in && !--disk->dies_in)
        disk->dead = true;
    return disk->dead;
}

static void note(struct disk *disk, int kind, uint64_t offset, const void *bytes, size_t size)
{
    if (!disk->logs)
        return;
    if (disk->event_count % 1024 == 0)
        disk->events = realloc(disk->events, (disk->event_count + 1024) * sizeof *disk->events);
    struct event *event = &disk->events[disk->event_count++];
    *event = (struct event){.kind = kind, .offset = offset};
    memcpy(event->bytes, bytes, size);
}

static long host_read(void *context, void *bytes, size_t size, uint64_t offset)
{
    struct disk *disk = context;
    if (disk->read_error || offset >= disk->size)
        return disk->read_error;
    size = MIN(size, disk->size - offset);
    memcpy(bytes, disk->bytes + offset, size);
    disk->blocks_read += size / EFS_BLOCK;
    if (disk->was_read)
        memset(disk->was_read + offset / EFS_BLOCK, 1, size / EFS_BLOCK);
    return size;
}

static int host_write(void *context, const void *bytes, size_t size, uint64_t offset)
{
    struct disk *disk = context;
    TRUE(offset % EFS_BLOCK == 0 && size % EFS_BLOCK == 0);
    if (disk->write_error || is_dead(disk))
        return disk->dead ? -EIO : disk->write_error;
    if (offset + size > disk->size) { /* only after a test has cut it */
        TRUE(!disk->capacity && !disk->logs);
        disk_resize(disk, offset + size);
    }
    memcpy(disk->bytes + offset, bytes, size);
    for (size_t at = 0; at < size; at += EFS_BLOCK)
        note(disk, WROTE, offset + at, (const uint8_t *)bytes + at, EFS_BLOCK);
    return 0;
}

static int host_sync(void *context)
{
    struct disk *disk = context;
    if (disk->on_sync)
        disk->on_sync();
    if (disk->sync_error || is_dead(disk))
        return disk->dead ? -EIO : disk->sync_error;
    disk->syncs++;
    note(disk, SYNCED, 0, "", 0);
    return 0;
}

static int64_t host_size(void *context)
{
    return ((struct disk *)context)->size;
}

static int host_reserve(void *context, uint64_t offset, uint64_t size)
{
    struct disk *disk = context;
    if (is_dead(disk))
        return -EIO;
    if (disk->capacity && offset + size > disk->capacity)
        return -ENOSPC;
    disk_resize(disk, MAX(disk->size, offset + size));
    note(disk, GREW, disk->size, "", 0);
    return 0;
}

static struct timespec host_now(void *context)
{
    static _Atomic long ticks;
    (void)context;
    return (struct timespec){1700000000, ++ticks};
}

static void host_say(void *context, const char *message)
{
    struct disk *disk = context;
    size_t length = strlen(disk->said);
    disk->messages++;
    snprintf(disk->said + length, sizeof disk->said - length, "%s\n", message);
    snprintf(last_message, sizeof last_message, "%s", message);
}

static int load_anchor(void *context, uint8_t anchor[EFS_ANCHOR_SIZE])
{
    struct disk *disk = context;
    memcpy(anchor, disk->anchor, EFS_ANCHOR_SIZE);
    return disk->anchor_error ? disk->anchor_error : disk->has_anchor ? 0 : -ENOENT;
}

static int store_anchor(void *context, const uint8_t anchor[EFS_ANCHOR_SIZE])
{
    struct disk *disk = context;
    if (disk->anchor_error || is_dead(disk))
        return -EIO;
    memcpy(disk->anchor, anchor, EFS_ANCHOR_SIZE);
    disk->has_anchor = true;
    note(disk, ANCHORED, 0, anchor, EFS_ANCHOR_SIZE);
    return 0;
}

struct efs_host host_of(struct disk *disk)
{
    return (struct efs_host){disk, host_read, host_write, host_sync, host_size, host_reserve,
                             host_now, host_say, disk->uses_anchor ? load_anchor : NULL,
                             disk->uses_anchor ? store_anchor : NULL};
}

/* ---- Files ----------------------------------------------------------------------------------- */

const struct efs_key key = {.bytes = "0123456789abcdef0123456789abcdef", .size = EFS_KEY_SIZE};
const struct efs_key other_key = {.bytes = "0123456789abcdef0123456789abcdeF", .size = 32};

struct efs *create(struct disk *disk, uint64_t limit)
{
    struct efs *fs;
    struct efs_host host = host_of(disk);
    OK(efs_create(&fs, &host, &key, &(struct efs_options){.cache = EFS_MIN_CACHE, .limit = limit}));
    return fs;
}

int try_open(struct efs **fs, struct disk *disk, const struct efs_key *with, bool read_only)
{
    struct efs_host host = host_of(disk);
    if (read_only)
        host.write = NULL, host.sync = NULL, host.reserve = NULL, host.store_anchor = NULL;
    return efs_open(fs, &host, with,
                    &(struct efs_options){.cache = EFS_MIN_CACHE, .read_only = read_only});
}

struct efs *reopen(struct disk *disk)
{
    struct efs *fs;
    OK(try_open(&fs, disk, &key, false));
    return fs;
}

void check_and_close(struct efs *fs)
{
    OK(efs_check(fs, NULL, NULL));
    OK(efs_close(fs));
}

int64_t make(struct efs *fs, uint64_t directory, const char *name, unsigned mode)
{
    struct stat status;
    struct efs_new what = {.mode = mode, .target = "where it leads"};
    int error = efs_make(fs, directory, name, &what, false, &status);
    return error ? error : (int64_t)status.st_ino;
}

int64_t lookup(struct efs *fs, uint64_t directory, const char *name)
{
    struct stat status;
    int error = efs_lookup(fs, directory, name, false, &status);
    return error ? error : (int64_t)status.st_ino;
}

uint64_t put(struct efs *fs, uint64_t directory, const char *name, size_t size, unsigned pattern)
{
    int64_t inode = lookup(fs, directory, name);
    inode = inode == -ENOENT ? make(fs, directory, name, S_IFREG | 0644) : inode;
    OK(MIN(inode, 0));
    char *bytes = malloc(size + 1);
    fill(bytes, size, pattern);
    EQUAL(efs_write(fs, inode, bytes, size, 0), size);
    free(bytes);
    return inode;
}

bool holds(struct efs *fs, uint64_t inode, size_t size, unsigned pattern)
{
    char *wanted = malloc(size + 1), *got = malloc(size + 1);
    fill(wanted, size, pattern);
    bool same = efs_read(fs, inode, got, size + 1, 0) == (long)size && !memcmp(got, wanted, size);
    free(wanted);
    free(got);
    return same;
}

int resize(struct efs *fs, uint64_t inode, int64_t size)
{
    return efs_change(fs, inode, &(struct efs_change){.what = EFS_SIZE, .size = size}, NULL);
}

uint64_t blocks_used(struct efs *fs)
{
    struct statvfs status;
    OK(efs_sync(fs));
    OK(efs_statvfs(fs, &status));
    return status.f_blocks - status.f_bfree;
}

static uint64_t add_fact(struct facts *facts, uint64_t about, int64_t where, const void *bytes,
                         size_t size)
{
    uint64_t subject[2] = {about, where}, hash;
    crypto_shorthash((uint8_t *)&hash, bytes, size, (uint8_t *)subject);
    TRUE(facts->count < sizeof facts->hashes / sizeof *facts->hashes);
    facts->sum += hash;
    return facts->hashes[facts->count++] = hash;
}

static bool failed(struct facts *facts, long result)
{
    if (result < 0) {
        EQUAL(result, -EIO);
        facts->failures++;
    }
    return result < 0;
}

struct next {
    char name[NAME_MAX + 1];
    int64_t position;
};

static bool take_one(void *context, const struct efs_entry *entry)
{
    struct next *next = context;
    strcpy(next->name, entry->name);
    next->position = entry->next;
    return false;
}

static void gather_from(struct efs *fs, uint64_t directory, const char *name, uint64_t path,
                        struct facts *facts)
{
    struct stat status;
    char page[EFS_BLOCK];
    path = add_fact(facts, path, -1, name, strlen(name));
    if (failed(facts, efs_lookup(fs, directory, name, false, &status)))
        return;
    add_fact(facts, path, -2, &status, sizeof status);

    for (int64_t at = 0; !S_ISDIR(status.st_mode) && at < status.st_size; at += sizeof page) {
        long size = S_ISLNK(status.st_mode) ? efs_readlink(fs, status.st_ino, page, sizeof page)
                                            : efs_read(fs, status.st_ino, page, sizeof page, at);
        if (!failed(facts, size))
            add_fact(facts, path, at, page, size);
    }
    for (struct next next = {.position = 2}; S_ISDIR(status.st_mode);) {
        next.name[0] = '\0';
        if (failed(facts, efs_list(fs, status.st_ino, next.position, take_one, &next)) ||
            !next.name[0])
            break;
        gather_from(fs, status.st_ino, next.name, path, facts);
    }
}

void gather(struct efs *fs, struct facts *facts)
{
    facts->sum = facts->count = facts->failures = 0;
    gather_from(fs, EFS_ROOT, ".", 0, facts);
}

uint64_t digest(struct efs *fs)
{
    struct facts facts;
    gather(fs, &facts);
    OK(facts.failures);
    return facts.sum;
}

/* ---- The linker sends the library's calls of libsodium through here -------------------------- */

static struct use {
    uint8_t key[32], nonce[24];
} uses[1 << 18];
static size_t use_count;
static pthread_mutex_t use_mutex = PTHREAD_MUTEX_INITIALIZER;

static void note_use(const uint8_t *with, const uint8_t *nonce, size_t size)
{
    pthread_mutex_lock(&use_mutex);
    TRUE(use_count < sizeof uses / sizeof *uses);
    memcpy(uses[use_count].key, with, 32);
    memcpy(uses[use_count++].nonce, nonce, size);
    pthread_mutex_unlock(&use_mutex);
}

size_t sealings(void)
{
    return use_count;
}

#define REST                                                                                       \
    unsigned long long *written, const uint8_t *plain, unsigned long long size,                    \
        const uint8_t *bound, unsigned long long bound_size, const uint8_t *secret,                \
        const uint8_t *nonce, const uint8_t *with
#define PASS_REST written, plain, size, bound, bound_size, secret, nonce, with

int __real_crypto_aead_aes256gcm_encrypt_detached(uint8_t *sealed, uint8_t *tag, REST);
int __wrap_crypto_aead_aes256gcm_encrypt_detached(uint8_t *sealed, uint8_t *tag, REST)
{
    note_use(with, nonce, 0); /* a page's key must not come twice with any nonce */
    return __real_crypto_aead_aes256gcm_encrypt_detached(sealed, tag, PASS_REST);
}

int __real_crypto_aead_xchacha20poly1305_ietf_encrypt(uint8_t *sealed, REST);
int __wrap_crypto_aead_xchacha20poly1305_ietf_encrypt(uint8_t *sealed, REST)
{
    note_use(with, nonce, crypto_aead_xchacha20poly1305_ietf_NPUBBYTES);
    return __real_crypto_aead_xchacha20poly1305_ietf_encrypt(sealed, PASS_REST);
}

static int compare_uses(const void *a, const void *b)
{
    return memcmp(a, b, sizeof(struct use));
}

/* ---- scenarios NAME [SEED] ------------------------------------------------------------------- */

static struct {
    const char *name;
    void (*run)(void);
} scenarios[64];
static size_t scenario_count;

void add_scenario(const char *name, void (*run)(void))
{
    scenarios[scenario_count].name = name;
    scenarios[scenario_count++].run = run;
}

int main(int count, char **words)
{
    TRUE(count > 1 && sodium_init() >= 0);
    seed = count > 2 ? atoi(words[2]) : 1;
    size_t i = 0;
    while (i < scenario_count && strcmp(scenarios[i].name, words[1]))
        i++;
    TRUE(i < scenario_count);
    scenarios[i].run();

    TRUE(use_count > 0);
    qsort(uses, use_count, sizeof *uses, compare_uses);
    for (i = 1; i < use_count; i++)
        TRUE(compare_uses(&uses[i - 1], &uses[i]));
    return 0;
}
