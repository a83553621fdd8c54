/* What fork and shared memory need of a host. As in platform.h, these leave no hole. */
#ifndef PLATFORM_PAGES_H
#define PLATFORM_PAGES_H

#include "platform/platform.h"

/* Maps zeros that platform_share can show at a second place. */
int platform_map_shared(uint64_t address, uint64_t size, int protection);

/* Shows part of one shared mapping at `to` as well, protected alike and not locked. */
int platform_share(uint64_t from, uint64_t size, uint64_t to, bool from_is_locked);

/* Keeps pages out of swap: all at once, or each when it is first touched. */
int platform_lock(uint64_t address, uint64_t size, bool on_fault);
void platform_unlock(uint64_t address, uint64_t size);

struct page_run {
    uint64_t start, end;
};

/*
 * Lists the pages of private mappings that may differ from what was mapped there, from *start up to
 * `end`. Returns how many runs it stored, or a negative errno, and moves *start past what it saw.
 */
int platform_written(uint64_t *start, uint64_t end, struct page_run *runs, int capacity);

/* Takes the faults that writing to these pages would, if the host can do that more quickly. */
void platform_populate(uint64_t address, uint64_t size);

/* Whether even mappings that are never touched count towards a limit of the host's. */
bool platform_limits_addresses(void);

#define HUGE_PAGE (UINT64_C(2) << 20)

/* A hint for the faults to come. The host then joins the range to none of its neighbours. */
void platform_use_huge_pages(uint64_t address, uint64_t size, bool use);

/* A hint to keep a file from platform_seal in huge pages, which are quicker to map and to unmap. */
void platform_compact(int file, uint64_t size);

#endif
