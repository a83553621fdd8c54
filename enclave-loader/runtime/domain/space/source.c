#include "domain/space/source.h"

#include <stdlib.h>

struct pool {
    _Atomic long references;
    struct quota *quota;
    uint64_t size;
};

static void pool_put(struct pool *pool)
{
    if (--pool->references)
        return;
    quota_refund(pool->quota, MEMORY, (long)pool->size);
    quota_put(pool->quota);
    free(pool);
}

struct source *source_new(struct source model)
{
    struct source *source = malloc(sizeof *source);
    if (!source)
        return NULL;
    *source = model;
    source->references = 1;
    source->copy = NULL;
    *source->paid_total += source->paid;
    if (source->file)
        file_hold(source->file);
    if (source->pool)
        source->pool->references++;
    return source;
}

struct source *source_new_pool(struct source model, struct quota *quota)
{
    model.pool = malloc(sizeof *model.pool);
    if (!model.pool || !quota_charge(quota, MEMORY, (long)model.paid)) {
        free(model.pool);
        return NULL;
    }
    *model.pool = (struct pool){1, quota_hold(quota), model.paid};
    struct source *source = source_new(model);
    pool_put(model.pool);
    return source;
}

struct source *source_hold(struct source *source)
{
    if (source)
        source->references++;
    return source;
}

void source_put(struct source *source)
{
    if (!source || --source->references)
        return;
    *source->paid_total -= source->paid;
    if (source->file)
        file_put(source->file);
    if (source->pool)
        pool_put(source->pool);
    free(source);
}
