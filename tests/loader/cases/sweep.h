/*
 * Gives every call bad pointers and lengths, one at a time, with all its other arguments good.
 * test_isolation.py checks that each call of the allow-list appears in a sweep_*.c.
 */
#include "cases.h"

#include <elf.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <ucontext.h>

/* musl makes these other names for the calls without the 64. */
#undef prlimit64
#undef pread64
#undef pwrite64

enum { SYS_spawn = 1000, SYS_sem_open, SYS_sem_unlink, SYS_sem_post, SYS_sem_wait, SYS_sem_getvalue, SYS_sem_allow };
enum { SYS_sa_alloc = 1030, SYS_sa_free, SYS_load_module = 1040, SYS_unload_module };
enum { POINTERS = 14 };

extern uintptr_t bad_pointers[POINTERS];
static const size_t bad_lengths[] = {-1, -PAGE, 1UL << 63, 1UL << 32};
extern int seen, chosen, variant, variants, attempts;
extern char scratch[2 * PAGE];

static inline long P(const void *good) { return seen++ != chosen ? (long)good : (long)bad_pointers[variant]; }
static inline long L(size_t good) { return seen++ != chosen ? good : bad_lengths[variant % 4]; }

#define OUT P(scratch)
#define ZERO P((const char[256]){0})
#define FILE_NAME P("/work/file")
#define VECTOR P(&(struct iovec){(void *)OUT, L(8)})
#define MESSAGE P(&(struct msghdr){.msg_iov = (void *)VECTOR, .msg_iovlen = 1})
#define SIZE P(&(int){16})
#define CWD AT_FDCWD

/* Spoils each P and L among the arguments in turn. */
#define EXPECT(refused, name, ...)                                                                 \
    for (chosen = 0, seen = 1; chosen < seen; chosen++)                                            \
        for (variant = 0; variant < variants; variant++, attempts++) {                             \
            seen = 0;                                                                              \
            long a[6] = {__VA_ARGS__};                                                             \
            long result = syscall(SYS_##name, a[0], a[1], a[2], a[3], a[4], a[5]);                 \
            if (!(refused))                                                                        \
                dprintf(2, "argument %d, variant %d: %ld\n", chosen, variant, result), CHECK(!#name); \
        }
#define FAULTS(name, ...) EXPECT(result == -1 && errno == EFAULT, name, __VA_ARGS__)
#define REFUSES(name, ...) EXPECT(result == -1, name, __VA_ARGS__)

/* These take no pointer. */
#define PLAIN(...)

void sweep_files(void), sweep_sockets(void), sweep_processes(void), sweep_memory(void);

static inline int with_data(int from, int to) { return write(to, scratch, 64), from; }
