#include "domain/window.h"

#include <errno.h>
#include <string.h>

enum { SPARE_WINDOWS = 4 };

#define NO_AREA (UINT64_C(1) << 63) /* so that any use of a control pointer or a vault faults */

/*
 * Wiped gs windows, with their link, base and gate pages in place, and perhaps a wiped control
 * area. A window's address hides nothing, since gs code ignores those bits: what must be fresh is
 * the place within the window.
 */
static struct mutex spare_lock;
static struct wiped {
    uint64_t base, control;
} spares[SPARE_WINDOWS];
static int spare_count;

/* Prefers one that has a control area exactly if one is wanted. */
static struct wiped take_spare(bool control)
{
    struct wiped spare = {0};
    mutex_lock(&spare_lock);
    if (spare_count) {
        int i = --spare_count;
        while (i && (spares[i].control != 0) != control)
            i--;
        spare = spares[i];
        spares[i] = spares[spare_count];
    }
    mutex_unlock(&spare_lock);
    return spare;
}

/* Most programs never leave the warm pages, which are far quicker to clear than to map again. */
static int wipe_control_area(const struct window *window)
{
    if (!window->control_remapped) {
        memset((void *)window_warm_control(window), 0, WARM_CONTROL);
        return 0;
    }
    int error = platform_map_zero(window->control, CONTROL_AREA, PROT_NONE);
    return error ? error : platform_protect(window_warm_control(window), WARM_CONTROL, READ_WRITE);
}

static bool keep_spare(const struct window *window)
{
    /* From the gate to the far end of the guard, so that the host has no mapping to split. */
    const uint64_t first = window_gate(window) + PAGE;
    const uint64_t end = window->base + GS_WINDOW + WINDOW_GUARD;
    if (platform_map_zero(first, end - first, PROT_NONE) ||
        (window->control && wipe_control_area(window)))
        return false;
    mutex_lock(&spare_lock);
    bool room = spare_count < SPARE_WINDOWS;
    if (room)
        spares[spare_count++] = (struct wiped){window->base, window->control};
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
    if (occlum_place_gate(window_label_id(window), body, sizeof body, (void *)gate) != OCCLUM_OK)
        return -EINVAL;
    return platform_protect(gate, PAGE, READ_EXECUTE);
}

static void release_control_area(struct window *window)
{
    if (window->control)
        platform_release(window->control - WINDOW_GUARD, CONTROL_AREA + 2 * WINDOW_GUARD);
    window->control = 0;
}

static int set_control_area(struct window *window, bool wanted)
{
    if (!wanted)
        release_control_area(window);
    if (!wanted || window->control)
        return 0;
    if (!(window->control = platform_reserve(WINDOW_GUARD, CONTROL_AREA + WINDOW_GUARD)))
        return -ENOMEM;
    return platform_protect(window_warm_control(window), WARM_CONTROL, READ_WRITE);
}

/* Nothing is assumed of a spare window's page: it stays only if it holds exactly these words. */
static int write_base_page(const struct window *window)
{
    const uint64_t page = window->base + BASE_PAGE;
    const uint64_t words[] = {window->base, window->control ? window->control : NO_AREA,
                              window->vault ? window->vault : NO_AREA};
    if (!memcmp((const void *)page, words, sizeof words))
        return 0;
    int error = platform_protect(page, PAGE, READ_WRITE);
    if (error)
        return error;
    memcpy((void *)page, words, sizeof words);
    return platform_protect(page, PAGE, PROT_READ);
}

int window_open(struct window *window, bool mpx, bool control, uint64_t size)
{
    struct wiped spare = {0};
    if (!mpx)
        spare = take_spare(control);
    *window = (struct window){
        .base = spare.base ? spare.base : platform_reserve(WINDOW_GUARD, size + WINDOW_GUARD),
        .size = size,
        .control = spare.control,
        .mpx = mpx,
        .label = OCCLUM_LABEL_MAGIC,
        .label_mask = UINT32_MAX,
    };
    if (!window->base)
        return -ENOMEM;
    if (mpx)
        claim_label(window);
    int error;
    if ((!spare.base && (error = place_gate(window))) ||
        (error = set_control_area(window, control)) || (error = write_base_page(window)))
        window_close(window);
    else
        window->reusable = !mpx;
    return error;
}

int window_add_vault(struct window *window)
{
    window->vault = platform_reserve(WINDOW_GUARD, GS_WINDOW + WINDOW_GUARD);
    return window->vault ? write_base_page(window) : -ENOMEM;
}

int window_renew(struct window *window)
{
    int error = wipe_control_area(window);
    window->control_remapped &= error != 0;
    return error ? error : write_base_page(window);
}

/* Unmapping wipes the pages. Only then may another window have the label. */
void window_close(struct window *window)
{
    if (window->vault)
        platform_release(window->vault - WINDOW_GUARD, GS_WINDOW + 2 * WINDOW_GUARD);
    if (!window->reusable || !keep_spare(window)) {
        platform_release(window->base - WINDOW_GUARD, window->size + 2 * WINDOW_GUARD);
        release_control_area(window);
    }
    if (window->mpx)
        release_label(window);
}
