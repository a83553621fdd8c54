/* mlock. The host really locks the pages, within its own limit. */
#include "domain/space/change.h"
#include "platform/pages.h"

int space_lock(struct space *space, uint64_t start, uint64_t size, enum locking how)
{
    struct extents *extents = &space->extents;
    int error = 0;
    for (uint64_t at = start, end = start + size, stop; at < end && !error; at = stop) {
        const size_t i = extent_at(extents, at);
        const int64_t use = extents->list[i].use;
        stop = extent_end(extents, i) < end ? extent_end(extents, i) : end;
        if (use < 0 || (how == UNLOCKED && !(use & KIND_LOCKED)))
            continue;
        if (!change_prepare(space, 0, 1))
            return -ENOMEM;
        if (how != UNLOCKED)
            error = platform_lock(at, stop - at, how == LOCKED_ON_FAULT || !(use & READ_WRITE));
        const bool locked = how != UNLOCKED && !error;
        if (!locked) /* the host may fail half way */
            platform_unlock(at, stop - at);
        const int kind = (use & KIND & ~KIND_LOCKED) | (locked ? KIND_LOCKED : 0);
        extents_set(extents, at, stop, extents_new_use(extents, kind | KIND_APART),
                    extents->list[i].source);
    }
    return error;
}
