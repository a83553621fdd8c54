/* Staging code, and moving it. A move takes the page tables along, so no faults follow it. */
#include "platform/code.h"
#include "platform/linux/linux.h"

#include <sys/mman.h>

void *platform_stage(uint64_t size)
{
    const uint64_t slack = size % HUGE_PAGE ? 0 : HUGE_PAGE;
    void *got =
        mmap(NULL, size + slack, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (got == MAP_FAILED) {
        host_mapping_failure(errno);
        return NULL;
    }
    const uint64_t before = slack ? -(uint64_t)got % HUGE_PAGE : 0, start = (uint64_t)got + before;
    if (before)
        platform_release((uint64_t)got, before);
    if (slack) {
        platform_release(start + size, slack - before);
        platform_use_huge_pages(start, size, true);
    }
    platform_populate(start, size);
    return (void *)start;
}

int platform_finish_code(void *staged, uint64_t size)
{
    return platform_protect((uint64_t)staged, size, PROT_READ | PROT_EXEC);
}

int platform_publish(void *staged, uint64_t size, uint64_t address)
{
    if (syscall(SYS_mremap, staged, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, address) >= 0)
        return 0;
    const int error = host_mapping_failure(errno);
    reserve_at(address, size);
    platform_release((uint64_t)staged, size);
    return error;
}

/* qemu-user cannot. Nor may code go where an mpx guard can just have seen its label. */
void *platform_withdraw(uint64_t address, uint64_t size)
{
    if (platform_enforces_mpx())
        return NULL;
    long aside = syscall(SYS_mremap, address, size, size, MREMAP_MAYMOVE | MREMAP_DONTUNMAP, NULL);
    return aside < 0 ? NULL : (void *)aside;
}
