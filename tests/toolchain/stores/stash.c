/*
 * The library's ORAM, looked at from inside. It reads every block of a full one in turn, which
 * fills the stash most, and prints after how many accesses that held each number of blocks.
 */
#define occlum_store_oram unused_oram
#include "oram.c"

#include <stdio.h>
#include <stdlib.h>

int main(int argc, char **argv)
{
    static long seen[STASH + 1];
    long blocks = atol(argv[1]), accesses = atol(argv[argc - 1]);
    struct oram *o = create((uint64_t)blocks, NULL);
    for (long i = -blocks; i < accesses; i++) {
        long index = (i + blocks) % blocks, value = index;
        serve(o, (uint64_t)index * BLOCK, i < 0 ? NULL : (char *)&value, (char *)&value,
              sizeof value);
        if (value != index)
            return 1;
        int held = 0;
        while (o->work[o->path + (uint32_t)held].id)
            held++;
        seen[held] += i >= 0;
    }
    for (int held = 0; held <= STASH; held++)
        printf("%ld ", seen[held]);
    return 0;
}
