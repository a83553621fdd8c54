/*
 * The library behind memory stores. It is untrusted, like the rest of libc.
 *
 * A store's pointer has the store's slot in bits 40 to 46. Only heap.c, jumps.c and strings.c are
 * instrumented. The other files must not follow such a pointer, but for handing it to libc or to
 * store_copy, and their system calls go straight to the gate.
 */
#define _GNU_SOURCE
#include <errno.h>
#include <occlum/store.h>
#include <signal.h>
#include <stdbool.h>
#include <string.h>
#include <sys/mman.h>

#include "pthread_impl.h"

#pragma GCC visibility push(hidden)

/* A program may use any name without these underscores. */
#define store_allocate __store_allocate
#define store_close __store_close
#define store_copy __store_copy
#define store_create __store_create
#define store_enter __store_enter
#define store_keep_descriptor __store_keep_descriptor
#define store_leave __store_leave
#define store_map __store_map
#define store_map_at __store_map_at
#define store_random __store_random
#define store_say __store_say
#define store_scratch __store_scratch
#define store_self __store_self
#define store_settings __store_settings
#define store_unmap __store_unmap

enum { PAGE = OCCLUM_STORE_PAGE, LARGEST_ACCESS = 512, MOST_LEVELS = 32, SLOT_BITS = 40 };

/* The first slot's low 32 bits are addresses in its cache. entry.s knows the direct ones by bit 46.
 */
enum { HOME_SLOT = 1, CACHED_SLOTS = 32, FILE_SLOTS = 48, DIRECT_SLOTS = 64, SLOTS = 128 };

#define LIMIT_AWAY (UINT64_C(1) << 34)
#define LIMIT_HOME (UINT64_C(2) << SLOT_BITS)
#define LARGEST_STORE ((UINT64_C(1) << SLOT_BITS) - (UINT64_C(1) << 32))

/* An address below this is used as it is, by its low 32 bits. */
extern volatile uint64_t __occlum_store_limit;

enum { SYS_spawn = 1000, SYS_sem_open, SYS_sem_unlink, SYS_sem_wait = 1004, SYS_sem_allow = 1006 };
enum { SYS_look_up = 1020 };

enum { HEAP_MARKED, HEAP_PAGING, HEAP_ORAM, HEAP_ORAM_ON_PAGING };

/* From occlum-cc's options. */
extern const struct settings {
    uint64_t heap, files, over, cache, size;
} store_settings;

static inline bool is_tagged(uint64_t address) { return address >= LIMIT_AWAY; }
static inline uint64_t least(uint64_t a, uint64_t b) { return a < b ? a : b; }
static inline uint64_t whole_pages(uint64_t size) { return (size + PAGE - 1) & -(uint64_t)PAGE; }

/* cache.c. All of these need store_enter. */

struct cache {
    struct frame *frames; /* from 1; none in a direct store */
    uint32_t *buckets, mask;
    uint32_t count, used, unused, hand;
    uint32_t home; /* while it is at home: how many frames it may fill there */
    uint32_t held; /* after that: those that some thread may still use without a translation */
    char *memory;
};

struct occlum_store {
    struct occlum_store_type type;
    char name[32];
    void *state;
    uint64_t base, end, top,
        highest; /* `top` is past what is mapped, `highest` past what ever was */
    struct range {
        uint64_t start, end;
    } *holes;
    size_t hole_count, hole_room;
    struct cache cache;
    void (*admit)(uint64_t offset, bool writes); /* ends the program if the access is not allowed */
    bool is_oram, is_called;
    struct malloc_context *heap;
};

bool __store_cache_start(struct cache *, size_t size);
char *__store_cache_page(occlum_store *, uint64_t page, bool writes);
void __store_cache_leave_home(occlum_store *);
void __store_cache_flush(occlum_store *, uint64_t start, uint64_t end);
void __store_cache_forget(occlum_store *, uint64_t start, uint64_t end);
void __store_cache_ask_again(occlum_store *, uint64_t start, uint64_t end);
void __store_cache_reload(occlum_store *, uint64_t start, uint64_t end);

/* store.c and ranges.c */

extern occlum_store *__store_slots[SLOTS];

occlum_store *store_create(const struct occlum_store_type *, void *state, uint64_t size,
                           size_t cache, int first_slot);
void __store_call(occlum_store *, uint64_t address, void *bytes, size_t size, bool writes);
uint64_t store_map(occlum_store *, uint64_t size); /* zeroed pages, or 0 */
bool store_map_at(occlum_store *, uint64_t start, uint64_t size);
void store_unmap(occlum_store *, uint64_t start, uint64_t size);
void store_copy(void *to, const void *from, size_t size); /* upwards, between any two memories */
void __store_forked(bool in_child);

/* threads.c */

struct store_thread {
    _Alignas(64) char bounce[LARGEST_ACCESS]; /* an access that no page of a cache can serve */
    char before[LARGEST_ACCESS];
    uint64_t pending, pending_size;           /* where that goes once it is written */
    struct store_thread *next;
    pthread_t thread;
    uint64_t mask;               /* of signals, outside store_enter */
    int busy;                    /* how often it has entered */
    int under_cache;             /* how many cached stores it is serving */
    bool has_mask, has_lock, interrupted_busy;
    unsigned char cancel_state;
    volatile bool is_quiet;      /* it is in a system call, and relies on no check */
    bool left_home;              /* it has seen the limit fall */
    volatile int depth, deepest; /* of signal handlers */
    volatile uint64_t interrupted[MOST_LEVELS]; /* the hazard below each */
    struct scratch {
        char *memory;
        size_t used;
        struct piece *pieces;
    } scratch;
    stack_t given_stack, signal_stack;
};

extern __thread struct store_thread store_self;
extern volatile int __store_lock_word;
extern volatile bool __store_has_handlers;

/* The address that a thread has translated last, at %fs:32. Its page is not evicted. */
#define HAZARD(thread) (*(volatile uintptr_t *)&(thread)->sysinfo)
enum { HAZARD_PENDING = 1 };

void __store_wait_for_lock(int owner);

/* One lock serves all stores. Returns false if the thread had it already. */
static inline bool store_lock(void)
{
    int owner = (int)(uintptr_t)&store_self;
    if ((__store_lock_word & ~1) == owner)
        return false;
    if (!libc.threaded)
        __store_lock_word = owner;
    else if (a_cas(&__store_lock_word, 0, owner))
        __store_wait_for_lock(owner);
    __asm__ volatile("" : : : "memory");
    return true;
}

void __store_wake(void);

static inline void store_unlock(bool taken)
{
    __asm__ volatile("" : : : "memory");
    if (taken && !libc.threaded)
        __store_lock_word = 0;
    else if (taken && a_swap(&__store_lock_word, 0) & 1)
        __store_wake();
}

/* Between these, a thread has the lock and takes no signal. They nest. */
void store_enter(void);
void store_leave(void);
void __store_barrier(void);
bool __store_is_hazard(uint64_t page);
bool __store_all_left_home(void);
void __store_thread_forked(void);
void __store_thread_ends(void);

/* support.c */

enum { CPU_AES = 1 << 25, CPU_AVX = 3 << 27 };

void *store_allocate(size_t size); /* zeroed ordinary pages, or NULL */
void *__store_enlarge(void *pages, size_t old_size, size_t size); /* or NULL */
void store_random(void *to, size_t size);
bool __store_cpu_has(unsigned features); /* CPU_AVX, and perhaps more */
void store_say(const char *first, ...); /* the parts of one line, and then NULL */
_Noreturn void __store_die(int signal_number);
#define store_fail(signal_number, ...) (store_say(__VA_ARGS__, NULL), __store_die(signal_number))
void *store_scratch(size_t size); /* ordinary memory until the system call ends, or NULL */
void __store_release_scratch(size_t used, struct piece *pieces);

/* descriptors.c: the library's own, which the program cannot close */

int store_keep_descriptor(int fd); /* a copy, or a negative errno */
void store_close(int fd);
bool __store_guard_descriptors(long number, const long *a, long *result);

/* sealed.c */

struct sealed *__store_sealed_new(uint64_t size, occlum_store *below);
bool __store_sealed_has(struct sealed *, uint64_t offset);
extern const struct occlum_store_type __store_sealed_type;

/* files.c and coherence.c */

struct mapping {
    uint64_t start, end, offset; /* the first two are offsets in the store */
    struct mapped_file {
        struct mapped_file *next;
        uint64_t device, inode;
        int fd, users;
        bool is_writable;
    } *file;
    int protection;
    bool is_shared, is_parents;
};

extern struct mapped_files {
    occlum_store *store;
    struct mapping *mappings;
    size_t count, room;
    struct mapped_file *files;
    struct sealed *changes; /* to private mappings */
    bool has_locks, is_reloading;
} __store_files;

bool __store_serve_mapping(long number, const long *a, long *result);
bool __store_keep_coherent(long number, const long *a, long *result);
void __store_flush_files(void);
void __store_reload_file(uint64_t start, uint64_t end);

/* entry.s, and what it calls */

struct registers {
    uint64_t ax, flags, cx, dx, si, di, r8, r9, r10, r11;
};

/* A request is one of these, and above its low byte a size or a string instruction. */
enum { ASKS_READ, ASKS_WRITE, ASKS_ATOMIC, ASKS_WRITTEN, ASKS_STRING, ASKS_SYSTEM_CALL };

void __store_string(struct registers *, unsigned instruction);

struct call {
    long number, a[6];
    volatile void *cancel; /* the thread's flag, at a cancellation point */
};

long __store_system_call(struct call *);
long __store_with_arguments(struct call *); /* arguments.c */
long __store_issue(const struct call *);    /* once its pointers are ordinary */

#pragma GCC visibility pop
