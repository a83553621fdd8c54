/* Blocks of every size, from several threads, in a heap that grows and shrinks. */
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { SLOTS = 300, ROUNDS = 3000, STEP = 509 };

static void expect(const unsigned char *block, size_t size, unsigned char value)
{
    for (size_t i = 0; i < size; i += STEP)
        if (block[i] != value || block[size - 1] != value)
            abort();
}

static void *churn(void *seed)
{
    unsigned char *blocks[SLOTS] = {0};
    size_t sizes[SLOTS] = {0};
    uint64_t state = (uintptr_t)seed, total = 0;
    for (int round = 1; round <= ROUNDS; round++) {
        state = state * 6364136223846793005 + 1442695040888963407;
        size_t slot = (state >> 20) % SLOTS, old = sizes[slot];
        size_t size = 1 + (state >> 40) % (round % 64 ? 1 << (state >> 32) % 19 : 5 << 20);
        unsigned char mark = slot | 1;
        expect(blocks[slot], old, mark);
        if (state >> 30 & 1) {
            expect(blocks[slot] = realloc(blocks[slot], size), size < old ? size : old, mark);
        } else {
            free(blocks[slot]);
            expect(blocks[slot] = calloc(size, 1), size, 0);
        }
        memset(blocks[slot], mark, sizes[slot] = size);
        total += size;
        for (int i = 0; round % 1000 == 0 && i < SLOTS; i++) {
            expect(blocks[i], sizes[i], i | 1);
            free(blocks[i]);
            blocks[i] = NULL, sizes[i] = 0;
        }
    }
    return (void *)total;
}

int main(void)
{
    pthread_t threads[2];
    printf("%p\n", churn((void *)7));
    for (uintptr_t i = 0; i < 2; i++)
        pthread_create(&threads[i], NULL, churn, (void *)i);
    for (int i = 0; i < 2; i++) {
        void *total;
        pthread_join(threads[i], &total);
        printf("%p\n", total);
    }
    return 0;
}
