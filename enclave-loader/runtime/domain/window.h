/*
 * A domain's reservation, with its gate and its label: the loader's duties 3 and 4. Both profiles
 * use one layout, from a random base:
 *
 *   base - 0x10000   the link page: the host's address that the gate jumps through
 *   base + 0x10000   gs: the base page
 *   base + 0x11000   the gate
 *   base + 0x20000   inaccessible up to base + size, for the domain to fill
 *   base + size      a guard
 *
 * The link page is outside the region, so that no domain learns a host address. A control area is a
 * second reservation, between guards of its own, and a vault is a third.
 */
#ifndef DOMAIN_WINDOW_H
#define DOMAIN_WINDOW_H

#include "domain/page.h"
#include "platform/platform.h"

#define GS_WINDOW (UINT64_C(1) << 32)
#define CONTROL_AREA (UINT64_C(1) << 32)

enum {
    WINDOW_GUARD = 0x10000,
    BASE_PAGE = 0x10000,
    GATE_PAGE = 0x11000,
    FIRST_IMAGE_PAGE = 0x20000,
    WARM_CONTROL = 0x4000, /* the end of a control area, which is accessible from the start */
};

struct window {
    uint64_t base, size;
    uint64_t control; /* the control area's base, or 0 */
    uint64_t vault;   /* the vault's base, or 0. It is as large as the window. */
    uint64_t label, label_mask;
    bool mpx, reusable;
    bool control_remapped; /* whoever maps or unmaps anything in the control area sets this */
    struct window *next_mpx;
};

/* A gs window's size is GS_WINDOW. The struct must not move until it is closed. */
int window_open(struct window *window, bool mpx, bool control, uint64_t size);
void window_close(struct window *window);

/* For an open gs window in which nothing runs yet. The vault goes when the window is closed. */
int window_add_vault(struct window *window);

/* For another domain that is to have the same code and data: wipes only the control area. */
int window_renew(struct window *window);

static inline uint64_t window_gate(const struct window *window)
{
    return window->base + GATE_PAGE;
}

static inline uint64_t window_warm_control(const struct window *window)
{
    return window->control + CONTROL_AREA - WARM_CONTROL;
}

static inline uint32_t window_label_id(const struct window *window)
{
    return (uint32_t)(window->label >> 32);
}

#endif
