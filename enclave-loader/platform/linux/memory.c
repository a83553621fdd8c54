/* Address space for domains. */
#include "platform/linux/linux.h"
#include "platform/pages.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#define ANONYMOUS (MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE)

/* In units of 4 GiB: above a sanitizer's shadow, and far below where Linux puts the host. */
enum { FIRST_WINDOW = 0x1100, LAST_WINDOW = 0x4ff0, ATTEMPTS = 200 };

/* By a hint, since qemu-user ignores MAP_FIXED_NOREPLACE. */
int reserve_at(uint64_t address, uint64_t size)
{
    void *got = mmap((void *)address, size, PROT_NONE, ANONYMOUS, -1, 0);
    if (got == MAP_FAILED)
        return host_mapping_failure(errno);
    if ((uint64_t)got == address)
        return 0;
    munmap(got, size);
    return -EEXIST;
}

uint64_t platform_reserve(uint64_t before, uint64_t after)
{
    int error = -EEXIST;
    for (int attempt = 0; attempt < ATTEMPTS && error == -EEXIST; attempt++) {
        uint32_t random;
        platform_random(&random, sizeof random);
        uint64_t address = (uint64_t)(FIRST_WINDOW + random % (LAST_WINDOW - FIRST_WINDOW)) << 32;
        error = reserve_at(address - before, before + after);
        if (!error)
            return address;
    }
    return 0;
}

void platform_release(uint64_t address, uint64_t size)
{
    munmap((void *)address, size);
}

static int replace(uint64_t address, uint64_t size, int protection, int flags, int file,
                   uint64_t offset)
{
    if (mmap((void *)address, size, protection, flags | MAP_FIXED, file, (off_t)offset) !=
        MAP_FAILED)
        return 0;
    int error = host_mapping_failure(errno);
    reserve_at(address, size); /* a late failure has already unmapped what was there */
    return error;
}

int platform_map_zero(uint64_t address, uint64_t size, int protection)
{
    return replace(address, size, protection, ANONYMOUS, -1, 0);
}

int platform_map_shared(uint64_t address, uint64_t size, int protection)
{
    return replace(address, size, protection, MAP_SHARED | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
}

int platform_map_file(uint64_t address, uint64_t size, int protection, bool shared, int file,
                      uint64_t offset)
{
    if (protection & PROT_EXEC)
        await_mpx_guards();
    return replace(address, size, protection, shared ? MAP_SHARED : MAP_PRIVATE, file, offset);
}

int platform_protect(uint64_t address, uint64_t size, int protection)
{
    if (protection & PROT_EXEC)
        await_mpx_guards();
    return size && mprotect((void *)address, size, protection) ? host_mapping_failure(errno) : 0;
}

int platform_discard(uint64_t address, uint64_t size)
{
    return madvise((void *)address, size, MADV_DONTNEED) ? -errno : 0;
}

int platform_sync(uint64_t address, uint64_t size, int flags)
{
    return (int)host(msync((void *)address, size, flags));
}

/*
 * A plain mremap would leave a hole, and one that leaves none cannot change the size. So the pages
 * go by way of a place outside the reservation, where a hole does no harm.
 */
int platform_move(uint64_t from, uint64_t size, uint64_t to, uint64_t new_size)
{
    const int fixed = MREMAP_MAYMOVE | MREMAP_FIXED;
    long aside = syscall(SYS_mremap, from, size, size, MREMAP_MAYMOVE | MREMAP_DONTUNMAP, NULL);
    if (aside < 0) /* EINVAL: before Linux 5.13 this is only for anonymous memory */
        return errno == EINVAL ? -ENOMEM : host_mapping_failure(errno);
    if (syscall(SYS_mremap, aside, size, new_size, fixed, to) >= 0)
        return 0;
    int error = host_mapping_failure(errno);
    reserve_at(to, new_size);
    if (syscall(SYS_mremap, aside, size, size, fixed, from) < 0) {
        reserve_at(from, size);
        munmap((void *)aside, size);
    }
    return error;
}

static int fill_and_seal(int file, uint64_t size, bool (*fill)(uint8_t *, const void *),
                         const void *argument)
{
    const uint64_t rounded = (size + HUGE_PAGE - 1) & -HUGE_PAGE; /* for platform_compact */
    if (ftruncate(file, (off_t)(rounded <= host_limit(RLIMIT_FSIZE) ? rounded : size)))
        return -errno;
    uint8_t *bytes = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (bytes == MAP_FAILED)
        return host_mapping_failure(errno);
    bool filled = fill(bytes, argument);
    munmap(bytes, size);
    if (!filled)
        return -EINVAL;
    int seals = F_SEAL_WRITE | F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL;
    return fcntl(file, F_ADD_SEALS, seals) ? -errno : 0;
}

int platform_seal(uint64_t size, bool (*fill)(uint8_t *, const void *), const void *argument)
{
    if (size > host_limit(RLIMIT_FSIZE)) /* to try would raise SIGXFSZ */
        return -EFBIG;
    int file = (int)host(memfd_create("occlum-image", MFD_CLOEXEC | MFD_ALLOW_SEALING));
    if (file < 0)
        return file;
    int error = fill_and_seal(file, size, fill, argument);
    if (error)
        close(file);
    return error ? error : file;
}
