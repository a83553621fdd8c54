/*
 * brk, mmap and their kin. They change only the domain's own data, never make it executable, and
 * never give a page back to the host, which might then map something of its own there.
 */
#include "syscalls/calls.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum { EXTENT_STEP = 8, PROTECTION = 0x7f, FROM_FILE = 0x80, KIND = 0xff };
#define READ_WRITE (PROT_READ | PROT_WRITE)

/* One change splits at most two extents. Room is charged, as each costs the host a mapping. */
int extents_prepare(struct domain *domain)
{
    if (domain->extent_count + 3 <= domain->extent_capacity)
        return 0;
    size_t capacity = domain->extent_capacity + EXTENT_STEP;
    if (!quota_charge(domain->quota, MAPPINGS, EXTENT_STEP))
        return -ENOMEM;
    struct extent *extents = realloc(domain->extents, capacity * sizeof *extents);
    if (!extents) {
        quota_refund(domain->quota, MAPPINGS, EXTENT_STEP);
        return -ENOMEM;
    }
    if (!domain->extent_count)
        extents[domain->extent_count++] = (struct extent){domain->data_start, EXTENT_FREE};
    domain->extents = extents;
    domain->extent_capacity = capacity;
    return 0;
}

bool domain_charge(struct domain *domain, int64_t bytes)
{
    if (bytes <= 0)
        quota_refund(domain->quota, MEMORY, -bytes);
    else if (!quota_charge(domain->quota, MEMORY, bytes))
        return false;
    domain->charged += bytes;
    return true;
}

void domain_refund(struct domain *domain)
{
    domain_charge(domain, -domain->charged);
    quota_refund(domain->quota, MAPPINGS, (long)domain->extent_capacity);
    domain->extent_capacity = 0;
}

static uint64_t extent_end(const struct domain *domain, size_t i)
{
    return i + 1 < domain->extent_count ? domain->extents[i + 1].start : domain->data_end;
}

/* The last extent that starts at or before the address. */
static size_t extent_at(const struct domain *domain, uint64_t address)
{
    size_t low = 0, high = domain->extent_count;
    while (high - low > 1) {
        size_t middle = (low + high) / 2;
        *(domain->extents[middle].start <= address ? &low : &high) = middle;
    }
    return low;
}

void extents_set(struct domain *domain, uint64_t start, uint64_t end, int64_t use)
{
    if (start == end)
        return;
    struct extent *extents = domain->extents, added[2];
    size_t first = extent_at(domain, start), last = extent_at(domain, end), count = 0;
    size_t kept = first + (extents[first].start < start), after = domain->extent_count - last - 1;
    if (kept == 0 || extents[kept - 1].use != use)
        added[count++] = (struct extent){start, use};
    if (end < domain->data_end && extents[last].use != use)
        added[count++] = (struct extent){end, extents[last].use};
    memmove(extents + kept + count, extents + last + 1, after * sizeof *extents);
    memcpy(extents + kept, added, count * sizeof *extents);
    domain->extent_count = kept + count + after;
}

static bool is_free(const struct domain *domain, uint64_t start, uint64_t size)
{
    if (!domain_owns(domain, start, size))
        return false;
    size_t i = extent_at(domain, start);
    return domain->extents[i].use == EXTENT_FREE && start + size <= extent_end(domain, i);
}

static uint64_t free_bytes(const struct domain *domain, uint64_t start, uint64_t end)
{
    uint64_t bytes = 0;
    for (size_t i = extent_at(domain, start); start < end; start = extent_end(domain, i++))
        if (domain->extents[i].use == EXTENT_FREE)
            bytes += (extent_end(domain, i) < end ? extent_end(domain, i) : end) - start;
    return bytes;
}

static bool is_mapped(const struct domain *domain, uint64_t start, uint64_t size)
{
    return domain_owns(domain, start, size) && !free_bytes(domain, start, start + size);
}

/* From the top down, away from brk. Returns 0 if there is no room. */
static uint64_t find_free(const struct domain *domain, uint64_t size)
{
    for (size_t i = domain->extent_count; i--;) {
        uint64_t end = extent_end(domain, i);
        if (domain->extents[i].use == EXTENT_FREE && end - domain->extents[i].start >= size)
            return end - size;
    }
    return 0;
}

static int64_t new_use(struct domain *domain, int kind)
{
    return ++domain->last_serial << 8 | kind;
}

/*
 * The extents must number no fewer than the host's mappings. The host joins fresh pages to a
 * neighbour of their kind, but may not join two neighbours that have each been touched.
 */
static int64_t use_for_fresh_pages(struct domain *domain, uint64_t start, uint64_t end, int kind)
{
    int64_t below = domain->extents[extent_at(domain, start - 1)].use;
    int64_t above = domain->extents[extent_at(domain, end)].use;
    if (below != above && (below & KIND) == kind)
        return below;
    return below != above && (above & KIND) == kind ? above : new_use(domain, kind);
}

/* Puts zeros of this protection, or nothing for EXTENT_FREE, or a file, in place of the range. */
static int replace_with(struct domain *domain, uint64_t start, uint64_t size, int protection,
                        const int *file, bool shared, uint64_t offset)
{
    bool frees = protection == EXTENT_FREE;
    int64_t growth = (int64_t)(free_bytes(domain, start, start + size) - (frees ? size : 0));
    if (!size)
        return 0;
    if (extents_prepare(domain) || (!frees && !domain_charge(domain, growth)))
        return -ENOMEM;
    int error = file ? platform_map_file(start, size, protection, shared, *file, offset)
                     : platform_map_zero(start, size, frees ? PROT_NONE : protection);
    if (frees ? !error : error)
        domain_charge(domain, frees ? growth : -growth);
    if (!error)
        extents_set(domain, start, start + size,
                    frees  ? EXTENT_FREE
                    : file ? new_use(domain, FROM_FILE | protection)
                           : use_for_fresh_pages(domain, start, start + size, protection));
    return error;
}

static int replace(struct domain *domain, uint64_t start, uint64_t size, int protection)
{
    return replace_with(domain, start, size, protection, NULL, false, 0);
}

/* A length in whole pages; one that would wrap stays too large for any domain. */
static uint64_t pages(uint64_t length)
{
    return length > -PAGE ? -PAGE : PAGE_UP(length);
}

static int check_protection(uint64_t protection)
{
    return protection & PROT_EXEC ? -EACCES : protection & ~(uint64_t)READ_WRITE ? -EINVAL : 0;
}

long sys_brk(struct call *call)
{
    struct domain *domain = call->process->domain;
    uint64_t wanted = call->a[0], old_end = PAGE_UP(domain->brk), end = pages(wanted);
    if (wanted < domain->heap_start || wanted > domain->data_end)
        return (long)domain->brk;
    if (end > old_end ? is_free(domain, old_end, end - old_end) &&
                            !replace(domain, old_end, end - old_end, READ_WRITE)
                      : !replace(domain, end, old_end - end, EXTENT_FREE))
        domain->brk = wanted;
    return (long)domain->brk;
}

static int map_file(struct call *call, uint64_t start, uint64_t size, int protection, bool shared)
{
    struct domain *domain = call->process->domain;
    struct file *file = descriptor_get(&call->process->descriptors, (int)call->a[4]);
    if (!file)
        return -EBADF;
    int backing = file_backing(file, shared);
    if (backing >= 0 && shared && file->changeable)
        admission_distrust_timestamps(&call->process->runtime->admission, backing);
    int error = backing < 0
                    ? backing
                    : replace_with(domain, start, size, protection, &backing, shared, call->a[5]);
    file_put(file);
    return error;
}

long sys_mmap(struct call *call)
{
    struct domain *domain = call->process->domain;
    uint64_t start = call->a[0], size = pages(call->a[1]), flags = call->a[3];
    int protection = (int)call->a[2], error = check_protection((unsigned)protection);
    if (error)
        return error;
    if (!size || !(flags & (MAP_SHARED | MAP_PRIVATE)) || call->a[5] % PAGE)
        return -EINVAL;

    if (flags & (MAP_FIXED | MAP_FIXED_NOREPLACE)) {
        if (start % PAGE)
            return -EINVAL;
        if (!domain_owns(domain, start, size))
            return -ENOMEM;
        if ((flags & MAP_FIXED_NOREPLACE) && !is_free(domain, start, size))
            return -EEXIST;
    } else if ((start % PAGE || !is_free(domain, start, size)) &&
               !(start = find_free(domain, size))) {
        return -ENOMEM;
    }
    error = flags & MAP_ANONYMOUS ? replace(domain, start, size, protection)
                                  : map_file(call, start, size, protection, flags & MAP_SHARED);
    return error ? error : (long)start;
}

long sys_munmap(struct call *call)
{
    struct domain *domain = call->process->domain;
    uint64_t start = call->a[0], size = pages(call->a[1]);
    if (start % PAGE || !size || !domain_owns(domain, start, size))
        return -EINVAL;
    return replace(domain, start, size, EXTENT_FREE);
}

/* Checks the first two arguments, which must be mapped pages of the domain's data. */
static int check_range(const struct call *call)
{
    if (call->a[0] % PAGE)
        return -EINVAL;
    return is_mapped(call->process->domain, call->a[0], pages(call->a[1])) ? 0 : -ENOMEM;
}

long sys_mprotect(struct call *call)
{
    struct domain *domain = call->process->domain;
    int protection = (int)call->a[2], error = check_protection((unsigned)protection);
    if (error || (error = check_range(call)))
        return error;
    for (uint64_t at = call->a[0], end = at + pages(call->a[1]), stop; at < end; at = stop) {
        size_t i = extent_at(domain, at);
        int64_t use = domain->extents[i].use;
        stop = extent_end(domain, i) < end ? extent_end(domain, i) : end;
        if ((use & PROTECTION) == protection)
            continue;
        if ((error = extents_prepare(domain)) ||
            (error = platform_protect(at, stop - at, protection)))
            return error;
        extents_set(domain, at, stop, new_use(domain, (int)(use & FROM_FILE) | protection));
    }
    return 0;
}

long sys_madvise(struct call *call)
{
    int error = check_range(call), advice = (int)call->a[2];
    if (error)
        return error;
    if (advice == MADV_DONTNEED || advice == MADV_FREE)
        return platform_discard(call->a[0], pages(call->a[1]));
    bool hint = (advice >= MADV_NORMAL && advice <= MADV_WILLNEED) ||
                (advice >= MADV_HUGEPAGE && advice <= MADV_DODUMP);
    return hint ? 0 : -EINVAL;
}

long sys_msync(struct call *call)
{
    int error = check_range(call);
    return error ? error : host(msync((void *)call->a[0], pages(call->a[1]), (int)call->a[2]));
}

/* Moves by copying: the host's mremap would leave a hole. A file mapping can only shrink. */
long sys_mremap(struct call *call)
{
    struct domain *domain = call->process->domain;
    uint64_t start = call->a[0], old_size = pages(call->a[1]), size = pages(call->a[2]);
    if (start % PAGE || !old_size || !size || ((int)call->a[3] & ~MREMAP_MAYMOVE))
        return -EINVAL;
    if (!is_mapped(domain, start, old_size))
        return -EFAULT;
    if (size <= old_size)
        return replace(domain, start + size, old_size - size, EXTENT_FREE) ? -ENOMEM : (long)start;

    size_t last = extent_at(domain, start + old_size - 1);
    for (size_t i = extent_at(domain, start); i <= last; i++)
        if ((domain->extents[i].use & KIND) != READ_WRITE)
            return -ENOMEM;
    if (is_free(domain, start + old_size, size - old_size))
        return replace(domain, start + old_size, size - old_size, READ_WRITE) ? -ENOMEM
                                                                              : (long)start;
    uint64_t moved = call->a[3] & MREMAP_MAYMOVE ? find_free(domain, size) : 0;
    if (!moved || replace(domain, moved, size, READ_WRITE))
        return -ENOMEM;
    platform_copy((void *)moved, (void *)start, old_size);
    replace(domain, start, old_size, EXTENT_FREE);
    return (long)moved;
}
