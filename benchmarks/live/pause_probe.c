/*
 * Spins, and prints how long it stood still at each shuffle, in microseconds. It knows of a shuffle
 * by the jump that follows its own label at home. The argument is the time to spin, in seconds.
 */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <x86intrin.h>

enum { JUMP_DISTANCE = 9, MOST = 1 << 16, TURNS_BETWEEN_LOOKS = 1 << 16 };

typedef volatile struct __attribute__((packed)) {
    char before[JUMP_DISTANCE];
    int32_t distance;
} home;

static uint64_t pauses[MOST];

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

int main(int count, char **arguments)
{
    if (count != 2)
        return 2;
    home *volatile own = (home *)(uintptr_t)main;
    const double start = now(), end = start + atof(arguments[1]);
    const uint64_t first = __rdtsc();
    int32_t seen = own->distance;
    size_t found = 0;
    for (uint64_t earlier = first, last = first; now() < end;)
        for (int turn = 0; turn < TURNS_BETWEEN_LOOKS; turn++) {
            const int32_t distance = own->distance;
            _mm_lfence();
            const uint64_t tick = __rdtsc();
            if (distance != seen && found < MOST)
                pauses[found++] = tick - earlier;
            seen = distance, earlier = last, last = tick;
        }
    const double ticks = (double)(__rdtsc() - first) / (now() - start) / 1e6;
    for (size_t i = 0; i < found; i++)
        printf("%.2f\n", (double)pauses[i] / ticks);
    return 0;
}
