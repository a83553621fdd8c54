/* A checked program, and its place in memory. */
#ifndef DOMAIN_H
#define DOMAIN_H

#include "occlum_loader.h"
#include "platform/platform.h"
#include "base/quota.h"

#include <pthread.h>
#include <sys/stat.h>

#define PAGE ((uint64_t)OCCLUM_PAGE_SIZE)
#define PAGE_UP(n) (((n) + PAGE - 1) & -PAGE)

/* A private copy of a file, and enough to tell whether the file has changed since. */
struct snapshot {
    uint8_t *bytes;
    size_t size;
    struct stat status;
    _Atomic bool settled; /* any later change must show in the timestamps */
};

struct image {
    struct snapshot file;
    occlum_image checked;
    int sealed; /* gs: the placed code, then the data, which all its domains map; or -1 */
    _Atomic int references;
    struct image *next;
};

struct trust_store {
    struct snapshot file;
    occlum_trust trust;
    occlum_trust_entry *entries;
};

/* The trust store and the cache of checked images. */
struct admission {
    struct mutex lock;
    struct mutex large_file; /* so that unchecked files cannot fill the host's memory */
    occlum_crypto crypto;
    char *trust_path; /* NULL if it cannot be read again */
    struct trust_store first, latest;
    struct image *images;      /* most recently used first */
    _Atomic bool mapped[4096]; /* by inode number; a collision only costs a comparison */
};

/* Failures return a negative errno, which is -EACCES for a refusal, and may set *why. */
int admission_init(struct admission *admission, const char *path, const char **why, size_t *line);
void admission_destroy(struct admission *admission);
int image_get(struct admission *admission, int file, const _Atomic bool *given_up,
              struct image **image, const char **why);

/* For a file that a process maps shared, and so can change without its timestamps moving. */
void admission_distrust_timestamps(struct admission *admission, int file);
void image_put(struct image *image);

/* A run of pages. Adjacent extents differ in `use`: EXTENT_FREE, or PROT_* | serial << 8. */
struct extent {
    uint64_t start;
    int64_t use;
};
enum { EXTENT_FREE = -1 };

/* [gate] [code] [guard] [data segments] [guard] [stack] [heap], in one reservation. */
struct domain {
    struct confinement confinement;
    uint64_t reserved, reserved_size;
    uint64_t gate, bias;
    bool has_gate;
    uint64_t data_start, stack_start, heap_start, data_end;
    uint64_t label, label_mask;
    struct domain *next_mpx;

    struct mutex lock; /* guards the rest */
    struct quota *quota;
    struct extent *extents;
    size_t extent_count, extent_capacity;
    uint64_t brk;
    int64_t last_serial, charged;
};

int domain_new(struct domain **domain, const struct image *image, uint64_t memory, uint64_t stack,
               struct quota *quota, const char **why);
void domain_free(struct domain *domain);
bool domain_is_label(const struct domain *domain, uint64_t address);
const char *domain_describe(const struct domain *domain, uint64_t address);

/* Records a use, after extents_prepare has made room for it. */
int extents_prepare(struct domain *domain);
void extents_set(struct domain *domain, uint64_t start, uint64_t end, int64_t use);

/* Counts bytes of data and heap against the quota, or gives back all that the domain has. */
bool domain_charge(struct domain *domain, int64_t bytes);
void domain_refund(struct domain *domain);

/*
 * The one test that every address from a domain passes. It says that the range is the domain's
 * own data, not that it is mapped: only the kernel or platform_copy may touch it.
 */
static inline bool domain_owns(const struct domain *domain, uint64_t address, uint64_t size)
{
    return address >= domain->data_start && address <= domain->data_end &&
           size <= domain->data_end - address;
}

#endif
