/*
 * What changing code needs of a host. Code is written in staging pages, which lie outside every
 * reservation, and those are then moved. So no page is ever writable at one place and executable at
 * another. As in platform.h, these leave no hole in a reservation.
 */
#ifndef PLATFORM_CODE_H
#define PLATFORM_CODE_H

#include "platform/pages.h"

/* Returns writable zeros, or NULL. A size that is a multiple of HUGE_PAGE may get such pages. */
void *platform_stage(uint64_t size);

/* Makes them executable and no longer writable. */
int platform_finish_code(void *staged, uint64_t size);

/* Moves finished code to its place. Whether or not that fails, `staged` is then gone. */
int platform_publish(void *staged, uint64_t size, uint64_t address);

/*
 * Takes back the pages of one platform_publish, still as finished code, or returns NULL. Either way
 * the caller must then map something else there.
 */
void *platform_withdraw(uint64_t address, uint64_t size);

/* Makes this thread's CPU forget the instructions that it has fetched. */
void platform_serialize(void);

#endif
