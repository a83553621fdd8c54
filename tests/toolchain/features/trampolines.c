/* The address of a nested function, called from here and from libc. */
#include <stdio.h>
#include <stdlib.h>

__attribute__((noipa)) static int forward(int (*function)(int), int n) { return function(n); }

int main(int argc, char **argv)
{
    int values[] = {3, 1, 4, 1, 5, 9, 2, 6}, direction = -argc, calls = 0;
    int compare(const void *a, const void *b) { return direction * (*(int *)a - *(int *)b); }
    int count(int n) { return calls += n; }
    qsort(values, 8, sizeof *values, compare);
    for (int i = 0; i < 8; i++)
        printf("%d %d\n", values[i], forward(count, values[i]));
    return 0;
}
