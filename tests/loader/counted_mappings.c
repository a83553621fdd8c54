/*
 * Changes an address space at random, and after each change asks the kernel for its mappings. The
 * limit on mappings counts extents, so none of the kernel's may start inside one.
 *
 * Usage: counted_mappings SEED ROUNDS. Prints how many changes succeeded.
 */
#include "domain/space/space.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

enum { PAGES = 24, STEPS = 60, STACK = 2 };

static struct space space;
static char history[STEPS][64];

void file_put(struct file *file UNUSED) { abort(); } /* no mapping here holds one */

static void check(int steps)
{
    FILE *maps = fopen("/proc/self/maps", "r");
    for (uint64_t start; fscanf(maps, "%" SCNx64 "%*[^\n]", &start) == 1;) {
        if (!extents_cover(&space.extents, start, PAGE) ||
            space.extents.list[extent_at(&space.extents, start)].start == start)
            continue;
        for (int i = 0; i < steps; i++)
            fprintf(stderr, "%s\n", history[i]);
        fprintf(stderr, "uncounted at page %" PRIu64 "\n", (start - space.extents.start) / PAGE);
        exit(1);
    }
    fclose(maps);
}

static bool change(int step, int file)
{
    static const int protections[] = {READ_WRITE, READ_WRITE, PROT_READ, PROT_NONE};
    static const char *const names[] = {"map", "map", "map", "unmap", "protect", "remap", "lock"};
    int what = rand() % 7, page = rand() % PAGES, count = 1 + rand() % 3;
    int protection = protections[rand() % 4];
    struct backing backing = {.file = rand() % 8 ? ZEROS : file, .shared = rand() % 3 == 0};
    uint64_t at = space.extents.start + page * PAGE, size = count * PAGE;
    snprintf(history[step], sizeof *history, "%s %d+%d, protection %d, file %d, shared %d",
             names[what], page, count, protection, backing.file, backing.shared);
    int64_t result = what < 3    ? space_map(&space, at, size, AT_EXACTLY, protection, backing)
                     : what == 3 ? space_unmap(&space, at, size)
                     : what == 4 ? space_protect(&space, at, size, protection)
                     : what == 5 ? space_remap(&space, at, size, size + PAGE, true)
                     : extents_cover(&space.extents, at, size) ? space_lock(&space, at, size, rand() % 3)
                                                               : -1;
    int64_t use = space.extents.list[extent_at(&space.extents, at)].use;
    if (use >= 0 && (use & PROT_WRITE) && !(use & KIND_FILE) && rand() % 4)
        *(volatile char *)at = 1;
    return result >= 0;
}

int main(int argc, char **argv)
{
    if (argc != 3)
        return 2;
    struct quota *quota = quota_new(NULL);
    quota->limit[MAPPINGS] = quota->limit[MEMORY] = 1 << 30;
    int file = fileno(tmpfile());
    long changes = 0;
    srand(atoi(argv[1]));
    for (int round = atoi(argv[2]); round--;) {
        uint64_t start = platform_reserve(PAGE, (PAGES + 1) * PAGE), stack = start + 8 * PAGE;
        space = (struct space){
            .extents = {.start = start, .end = start + PAGES * PAGE},
            .limit = PAGES * PAGE,
            .forks = round % 2,
            .quota = quota,
        };
        if (!start || space_record(&space, stack - PAGE, PAGE, USE_GUARD) ||
            space_record(&space, stack, STACK * PAGE, READ_WRITE | KIND_UNCHARGED) ||
            platform_protect(stack, STACK * PAGE, READ_WRITE))
            return 2;
        for (int step = 0; step < STEPS; step++) {
            changes += change(step, file);
            check(step + 1);
        }
        space_refund(&space);
        free(space.extents.list);
        platform_release(start - PAGE, (PAGES + 2) * PAGE);
    }
    printf("%ld\n", changes);
    return 0;
}
