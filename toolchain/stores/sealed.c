/*
 * The paging store: pages sealed by AEGIS-128L, in a file or in another store.
 *
 * Each page's nonce and tag stay in the window, so only its newest ciphertext opens, and only in
 * its own place. A file and its key make a layer. A fork freezes every layer, since both processes
 * read them, and each then writes to a new one. A layer goes when none of its pages is the newest.
 */
#include "store.h"

#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>

enum { LEAF_PAGES = 4096, LEAF_SPAN = LEAF_PAGES * PAGE, LAYERS = 8, KEY_SIZE = 16 };

void __occlum_store_seal(void *to, void *tag, const void *from, const void *nonce, const void *key);
bool __occlum_store_open(void *to, const void *tag, const void *from, const void *nonce,
                         const void *key);

struct leaf {
    struct record {
        uint64_t serial : 56, layer : 8; /* the serial is 0 for a page of zeros */
        unsigned char tag[16];
    } records[LEAF_PAGES];
    char *below;
};

struct sealed {
    _Alignas(64) char cipher[PAGE];
    char plain[PAGE];
    struct layer {
        unsigned char key[KEY_SIZE];
        uint64_t pages;
        int fd;
        bool is_used;
    } layers[LAYERS], *writing;
    uint64_t serial;
    occlum_store *below;
    char folder[PATH_MAX - 64];
    struct leaf *leaves[];
};

static struct record *record_of(const struct sealed *s, uint64_t offset)
{
    struct leaf *leaf = s->leaves[offset / LEAF_SPAN];
    struct record *record = leaf ? &leaf->records[offset % LEAF_SPAN / PAGE] : NULL;
    return record && record->serial ? record : NULL;
}

bool __store_sealed_has(struct sealed *s, uint64_t offset) { return record_of(s, offset); }

static void release(struct sealed *s, struct layer *layer)
{
    if (layer->is_used && !layer->pages && layer != s->writing) {
        if (!s->below)
            store_close(layer->fd);
        explicit_bzero(layer, sizeof *layer);
    }
}

static void drop(struct sealed *s, struct record *record)
{
    record->serial = 0;
    s->layers[record->layer].pages--;
    release(s, &s->layers[record->layer]);
}

static _Noreturn void cannot_keep(const struct sealed *s, long error)
{
    store_fail(SIGABRT, "paging: cannot keep pages in ", s->folder, ": ", strerror((int)-error),
               "; grant a directory with room at /tmp, or name one in TMPDIR");
}

static int new_file(struct sealed *s)
{
    char *path = s->cipher;
    unsigned char random[12];
    store_random(random, sizeof random);
    char *end = stpcpy(stpcpy(path, s->folder), "/occlum-pages-");
    for (size_t i = 0; i < sizeof random; i++)
        *end++ = (char)('a' + random[i] % 26);
    *end = 0;
    long fd = __syscall(SYS_open, path, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd < 0)
        cannot_keep(s, fd);
    __syscall(SYS_unlink, path);
    int kept = store_keep_descriptor((int)fd);
    __syscall(SYS_close, fd);
    if (kept < 0)
        cannot_keep(s, kept);
    return kept;
}

/* Moves the ciphertext. A file that is cut short leaves bytes that do not open. */
static void transfer(struct sealed *s, int fd, uint64_t offset, bool writes)
{
    if (s->below) {
        char *place = s->leaves[offset / LEAF_SPAN]->below + offset % LEAF_SPAN;
        store_copy(writes ? place : s->cipher, writes ? s->cipher : place, PAGE);
        return;
    }
    for (size_t done = 0; done < PAGE;) {
        long count = __syscall(writes ? SYS_pwrite64 : SYS_pread64, fd, s->cipher + done,
                               PAGE - done, offset + done);
        if (count < 0 && count != -EINTR)
            cannot_keep(s, count);
        if (!count) {
            memset(s->cipher, 0, PAGE);
            return;
        }
        done += count < 0 ? 0 : (size_t)count;
    }
}

static int read_page(void *state, uint64_t offset, void *to, size_t size)
{
    struct sealed *s = state;
    const struct record *record = record_of(s, offset);
    if (!record) {
        memset(to, 0, size);
        return 0;
    }
    const struct layer *layer = &s->layers[record->layer];
    transfer(s, layer->fd, offset, false);
    uint64_t nonce[] = {record->serial, offset};
    if (!__occlum_store_open(to, record->tag, s->cipher, nonce, layer->key))
        store_fail(SIGABRT, "paging: a page was changed or replayed outside the program");
    return 0;
}

static void seal(struct sealed *s, uint64_t offset, const void *from)
{
    struct leaf **leaf = &s->leaves[offset / LEAF_SPAN];
    if (!*leaf && !(*leaf = store_allocate(sizeof **leaf)))
        store_fail(SIGABRT, "paging: no memory is left for the pages' tags; raise --memory");
    if (s->below && !(*leaf)->below && !((*leaf)->below = (char *)store_map(s->below, LEAF_SPAN)))
        store_fail(SIGABRT, "paging: the store below is full");
    struct record *record = &(*leaf)->records[offset % LEAF_SPAN / PAGE];
    if (record->serial)
        drop(s, record);
    *record = (struct record){.serial = ++s->serial, .layer = s->writing - s->layers};
    s->writing->pages++;
    uint64_t nonce[] = {record->serial, offset};
    __occlum_store_seal(s->cipher, record->tag, from, nonce, s->writing->key);
    transfer(s, s->writing->fd, offset, true);
}

/* One layer is always left free, by moving the pages of the smallest into the new one. */
static void start_layer(struct sealed *s)
{
    struct layer *smallest = NULL;
    int frozen = 0;
    for (struct layer *each = s->layers; each < s->layers + LAYERS; each++) {
        if (!each->is_used)
            s->writing = each;
        else if (!frozen++ || each->pages < smallest->pages)
            smallest = each;
    }
    *s->writing = (struct layer){.fd = s->below ? -1 : new_file(s), .is_used = true};
    store_random(s->writing->key, KEY_SIZE);
    for (uint64_t offset = 0; frozen == LAYERS - 1 && smallest->is_used;) {
        const struct record *record = record_of(s, offset);
        if (record && &s->layers[record->layer] == smallest) {
            read_page(s, offset, s->plain, PAGE);
            seal(s, offset, s->plain);
        }
        offset += s->leaves[offset / LEAF_SPAN] ? PAGE : LEAF_SPAN;
    }
}

static int write_page(void *state, uint64_t offset, const void *from, size_t size)
{
    struct sealed *s = state;
    (void)size;
    if (!s->writing)
        start_layer(s);
    seal(s, offset, from);
    return 0;
}

static void discard(void *state, uint64_t offset, uint64_t size)
{
    struct sealed *s = state;
    for (uint64_t end = offset + size; offset < end;) {
        struct record *record = record_of(s, offset);
        if (record)
            drop(s, record);
        offset += s->leaves[offset / LEAF_SPAN] ? PAGE : LEAF_SPAN - offset % LEAF_SPAN;
    }
}

static void forked(void *state, int in_child)
{
    struct sealed *s = state;
    struct layer *frozen = s->writing;
    (void)in_child;
    s->writing = NULL;
    if (frozen)
        release(s, frozen);
}

const struct occlum_store_type __store_sealed_type = {"paging", read_page, write_page, discard,
                                                      forked};

struct sealed *__store_sealed_new(uint64_t size, occlum_store *below)
{
    if (!__store_cpu_has(CPU_AES | CPU_AVX)) {
        store_say("paging needs a CPU with AES-NI and AVX", NULL);
        errno = ENOTSUP;
        return NULL;
    }
    struct sealed *s = store_allocate(sizeof *s + (size / LEAF_SPAN + 1) * sizeof *s->leaves);
    if (!s) {
        errno = ENOMEM;
        return NULL;
    }
    const char *folder = getenv("TMPDIR");
    strlcpy(s->folder, folder && strnlen(folder, 1) ? folder : "/tmp", sizeof s->folder);
    s->below = below;
    return s;
}

occlum_store *occlum_store_paging(size_t cache, occlum_store *below)
{
    if (below && below->is_oram)
        store_say("paging above ORAM leaks: its cache shows which pages are used", NULL);
    if (!cache || (below && (below->is_oram || below == __store_files.store))) {
        errno = EINVAL;
        return NULL;
    }
    struct sealed *s = __store_sealed_new(LARGEST_STORE, below);
    return s ? store_create(&__store_sealed_type, s, LARGEST_STORE, cache, HOME_SLOT) : NULL;
}
