#include "image/snapshot.h"
#include "base/time.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

enum { ALWAYS_COMPARE = 128 << 10, SLACK = 4096 };

/* Whether the file system's clock, which ticks coarsely, has moved on since the last change. */
static bool has_settled(const struct stat *status)
{
    struct timespec now = to_timespec(platform_now(CLOCK_REALTIME));
    if (now.tv_sec - 3 > status->st_ctim.tv_sec)
        return true;
    if (now.tv_sec < status->st_ctim.tv_sec || status->st_ctim.tv_nsec == 0)
        return false;
    return (now.tv_sec - status->st_ctim.tv_sec) * 1000000000 + now.tv_nsec -
               status->st_ctim.tv_nsec >
           50000000;
}

int snapshot_take(struct snapshot *snapshot, struct origin file, size_t limit)
{
    *snapshot = (struct snapshot){0};
    int error = origin_stat(file, &snapshot->status);
    if (error)
        return error;
    if ((uint64_t)snapshot->status.st_size > limit)
        return -EFBIG;
    snapshot->settled = has_settled(&snapshot->status);
    for (size_t capacity = 0; snapshot->size <= limit;) {
        if (snapshot->size == capacity) {
            capacity = capacity ? 2 * capacity : (size_t)snapshot->status.st_size + SLACK;
            uint8_t *bytes = realloc(snapshot->bytes, capacity);
            if (!bytes) {
                platform_note_shortage(SHORT_OF_MEMORY);
                return -ENOMEM;
            }
            snapshot->bytes = bytes;
        }
        int64_t offset = S_ISREG(snapshot->status.st_mode) ? (int64_t)snapshot->size : AT_POSITION;
        long got =
            origin_read(file, snapshot->bytes + snapshot->size, capacity - snapshot->size, offset);
        if (got == 0)
            return 0;
        if (got < 0 && got != -EINTR)
            return (int)got;
        snapshot->size += got < 0 ? 0 : (size_t)got;
    }
    return -EFBIG;
}

bool snapshot_is_of(const struct snapshot *snapshot, const struct stat *b)
{
    const struct stat *a = &snapshot->status;
    return S_ISREG(a->st_mode) && a->st_dev == b->st_dev && a->st_ino == b->st_ino &&
           a->st_size == b->st_size && !memcmp(&a->st_ctim, &b->st_ctim, sizeof a->st_ctim) &&
           !memcmp(&a->st_mtim, &b->st_mtim, sizeof a->st_mtim);
}

/* Timestamps alone decide only for a large file that was at rest when it was last compared. */
bool snapshot_matches(struct snapshot *snapshot, struct origin file, const struct stat *status, bool compare)
{
    if (!snapshot_is_of(snapshot, status) || snapshot->size != (size_t)status->st_size)
        return false;
    if (snapshot->settled && !compare && snapshot->size > ALWAYS_COMPARE)
        return true;
    bool settled = has_settled(status);
    uint8_t chunk[32 << 10];
    for (size_t at = 0; at < snapshot->size;) {
        size_t rest = snapshot->size - at;
        long got = origin_read(file, chunk, rest < sizeof chunk ? rest : sizeof chunk, (int64_t)at);
        if (got <= 0 || memcmp(chunk, snapshot->bytes + at, (size_t)got))
            return false;
        at += (size_t)got;
    }
    snapshot->settled = settled;
    return true;
}
