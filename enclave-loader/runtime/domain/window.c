#include "domain/window.h"

#include <errno.h>
#include <string.h>

enum { SPARE_WINDOWS = 4 };

/*
 * Wiped gs windows, with their link, base and gate pages in place. A window's address hides
 * nothing, since gs code ignores those bits: what must be fresh is the place within the window.
 */
static struct mutex spare_lock;
static uint64_t spare_windows[SPARE_WINDOWS];
static int spare_count;

static uint64_t take_spare_window(void)
{
    mutex_lock(&spare_lock);
    uint64_t base = spare_count ? spare_windows[--spare_count] : 0;
    mutex_unlock(&spare_lock);
    return base;
}

static bool keep_spare_window(uint64_t base)
{
    if (platform_map_zero(base + FIRST_IMAGE_PAGE, GS_WINDOW - FIRST_IMAGE_PAGE, PROT_NONE))
        return false;
    mutex_lock(&spare_lock);
    bool room = spare_count < SPARE_WINDOWS;
    if (room)
        spare_windows[spare_count++] = base;
    mutex_unlock(&spare_lock);
    return room;
}

/* All mpx windows of all runtimes in this process, whose label IDs must differ. */
static struct mutex mpx_lock;
static struct window *mpx_windows;

static bool label_is_free(uint32_t id)
{
    for (const struct window *other = mpx_windows; other; other = other->next_mpx)
        if (other->label >> 32 == id)
            return false;
    /* An ID that looked like a bound check would get the program refused by platform_misreads. */
    return id != 0 && !memchr(&id, 0x0f, sizeof id) && !memchr(&id, 0x1a, sizeof id) &&
           occlum_label_id_usable(id) && !platform_holds_label(id);
}

static void claim_label(struct window *window)
{
    uint32_t id;
    mutex_lock(&mpx_lock);
    do
        platform_random(&id, sizeof id);
    while (!label_is_free(id));
    window->label |= (uint64_t)id << 32;
    window->label_mask = UINT64_MAX;
    window->next_mpx = mpx_windows;
    mpx_windows = window;
    mutex_unlock(&mpx_lock);
}

static void release_label(const struct window *window)
{
    mutex_lock(&mpx_lock);
    struct window **link = &mpx_windows;
    while (*link != window)
        link = &(*link)->next_mpx;
    *link = window->next_mpx;
    mutex_unlock(&mpx_lock);
}

static int place_gate(struct window *window)
{
    const uint64_t base = window->base, gate = window_gate(window);
    /* jmp *link(%rip), after the 8-byte label */
    uint8_t body[6] = {0xff, 0x25};
    const int32_t to_link = -WINDOW_GUARD - (GATE_PAGE + 8 + (int32_t)sizeof body);
    memcpy(body + 2, &to_link, sizeof to_link);

    int error;
    if ((error = platform_protect(base - WINDOW_GUARD, PAGE, READ_WRITE)) ||
        (error = platform_protect(base + BASE_PAGE, 2 * PAGE, READ_WRITE)))
        return error;
    *(uint64_t *)(base - WINDOW_GUARD) = (uint64_t)platform_gate_entry;
    *(uint64_t *)(base + BASE_PAGE) = base;
    if (occlum_place_gate(window_label_id(window), body, sizeof body, (void *)gate) != OCCLUM_OK)
        return -EINVAL;
    if (!(error = platform_protect(base + BASE_PAGE, PAGE, PROT_READ)))
        error = platform_protect(gate, PAGE, READ_EXECUTE);
    window->has_gate = !error;
    return error;
}

int window_open(struct window *window, bool mpx, uint64_t size)
{
    uint64_t spare = mpx ? 0 : take_spare_window();
    *window = (struct window){
        .base = spare ? spare : platform_reserve(WINDOW_GUARD, size + WINDOW_GUARD),
        .size = size,
        .mpx = mpx,
        .has_gate = spare,
        .label = OCCLUM_LABEL_MAGIC,
        .label_mask = UINT32_MAX,
    };
    if (!window->base)
        return -ENOMEM;
    if (mpx)
        claim_label(window);
    int error = spare ? 0 : place_gate(window);
    if (error)
        window_close(window);
    return error;
}

/* Unmapping wipes the pages. Only then may another window have the label. */
void window_close(struct window *window)
{
    if (window->mpx || !window->has_gate || !keep_spare_window(window->base))
        platform_release(window->base - WINDOW_GUARD, window->size + 2 * WINDOW_GUARD);
    if (window->mpx)
        release_label(window);
}
