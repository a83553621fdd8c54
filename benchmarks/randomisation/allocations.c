/* `allocations SIZE LIVE ROUNDS`: each round makes LIVE blocks, writes to each page, and frees them. */
#include <stdlib.h>

int main(int argc, char **argv)
{
    static volatile char *blocks[1000];
    if (argc != 4 || atoi(argv[2]) > 1000)
        return 2;
    const int size = atoi(argv[1]), live = atoi(argv[2]);
    for (int rounds = atoi(argv[3]); rounds--;) {
        for (int i = 0; i < live; i++) {
            if (!(blocks[i] = malloc((size_t)size)))
                return 1;
            for (int at = 0; at < size; at += 4096)
                blocks[i][at] = 1;
        }
        for (int i = 0; i < live; i++)
            free((void *)blocks[i]);
    }
    return 0;
}
