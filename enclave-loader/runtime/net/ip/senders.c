/* Anybody can send, so the table has a fixed size: each row keeps its latest, newest first. */
#include "net/ip/senders.h"

#include <stdlib.h>

enum { ROW_BITS = 9, ROW = 16, SECONDS_KEPT = 180 };

struct sender {
    struct endpoint endpoint;
    uint32_t until; /* in seconds */
};

struct sender_table {
    uint64_t key; /* so that nobody can aim at another's row */
    struct sender rows[1 << ROW_BITS][ROW];
};

bool senders_reserve(struct senders *senders, struct quota *quota)
{
    mutex_lock(&senders->mutex);
    if (!senders->table && quota_charge(quota, MEMORY, sizeof *senders->table)) {
        if ((senders->table = calloc(1, sizeof *senders->table)))
            platform_random(&senders->table->key, sizeof senders->table->key);
        else
            quota_refund(quota, MEMORY, sizeof *senders->table);
    }
    bool reserved = senders->table;
    mutex_unlock(&senders->mutex);
    return reserved;
}

void senders_free(struct senders *senders, struct quota *quota)
{
    if (senders->table)
        quota_refund(quota, MEMORY, sizeof *senders->table);
    free(senders->table);
}

static struct sender *row_of(struct sender_table *table, struct endpoint endpoint)
{
    uint64_t words[3] = {[2] = endpoint.port}, hash = table->key;
    memcpy(words, &endpoint.ip, sizeof endpoint.ip);
    for (int i = 0; i < 3; i++)
        hash = (hash ^ hash >> 32 ^ words[i]) * UINT64_C(0x9e3779b97f4a7c15);
    return table->rows[hash >> (64 - ROW_BITS)];
}

static uint32_t seconds_now(void)
{
    return (uint32_t)(platform_now(CLOCK_MONOTONIC_COARSE) / SECOND);
}

/* Its place in the row, or else the last. */
static int place_in(const struct sender *row, struct endpoint endpoint)
{
    int i = 0;
    while (i < ROW - 1 && !endpoint_equal(row[i].endpoint, endpoint))
        i++;
    return i;
}

void senders_add(struct senders *senders, struct endpoint endpoint)
{
    mutex_lock(&senders->mutex);
    struct sender *row = row_of(senders->table, endpoint);
    memmove(row + 1, row, (size_t)place_in(row, endpoint) * sizeof *row);
    row[0] = (struct sender){endpoint, seconds_now() + SECONDS_KEPT};
    mutex_unlock(&senders->mutex);
}

bool senders_have(struct senders *senders, struct endpoint endpoint)
{
    mutex_lock(&senders->mutex);
    const struct sender *row = senders->table ? row_of(senders->table, endpoint) : NULL;
    const struct sender *sender = row ? &row[place_in(row, endpoint)] : NULL;
    bool found =
        sender && endpoint_equal(sender->endpoint, endpoint) && sender->until > seconds_now();
    mutex_unlock(&senders->mutex);
    return found;
}
